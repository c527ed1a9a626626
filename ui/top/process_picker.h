/* The screen on which the user chooses a process. */
#pragma once
#include "ui/top/processes.h"
#include "ui/top/terminal/input.h"

struct canvas;

/* A zeroed picker is ready to run. */
struct process_picker {
	struct processes processes;
	VEC(const struct process *) shown;
	struct input filter;
	size_t cursor, scroll, page;
	uint64_t scan_due_ns;
	char *problem; /* why the last choice could not be traced, or NULL */
};

/* Needs the screen to be open. Returns the pid, or 0 if the user gave up. */
pid_t process_picker_run(struct process_picker *picker);
void process_picker_free(struct process_picker *picker);
