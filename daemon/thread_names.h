/* The names of a trace's threads, which outlast them for a while. Empty when zeroed. */
#pragma once
#include "base/map.h"

struct engine_block;
struct report;

enum {
	THREAD_NAMES_ENDED = 1024
};

struct thread_names {
	struct map by_tid;
	int ended[THREAD_NAMES_ENDED]; /* a ring of tids */
	size_t ended_count;
};

/* Pass it every block of every engine_each_block. */
void thread_names_visit(struct thread_names *names, const struct engine_block *block);

/* Names the threads that the report mentions, except those that it names already. */
void thread_names_report(struct thread_names *names, struct report *report);

void thread_names_free(struct thread_names *names);
