/* A library that keeps its accounts in the kernel, by stack, in the one value of an array map that
 * is named `tables`. The daemon reads them in place. A zeroed recorder is closed. */
#pragma once
#include "kernel/library.h"
#include "kernel/probes.h"
#include "kernel/stacks/stacks.h"

struct kernel_recorder {
	struct kernel_library *library;
	struct kernel_stacks *stacks;
	void *tables;
	size_t tables_size;
	VEC(struct kernel_probes *) probes;
};

/* Settings and the sizes of maps can be changed between these two. */
bool recorder_open(struct kernel_recorder *recorder, struct kernel *kernel,
                   struct kernel_object object, struct error *err);
bool recorder_load(struct kernel_recorder *recorder, struct error *err);

/* A new set of probes, with programs of its own. It lasts until recorder_stop. */
struct kernel_probes *recorder_add_probes(struct kernel_recorder *recorder);

/* Attaches a site to each copy of the function of that name. False if the verifier refuses. */
bool recorder_attach_function(struct kernel_probes *probes, struct kernel_site site,
                              struct error *err);

void recorder_stop(struct kernel_recorder *recorder); /* the accounts stay readable */
void recorder_close(struct kernel_recorder *recorder);

/* Names the report's threads, and says how many stacks were cut short. */
void recorder_finish_report(struct kernel_recorder *recorder, struct report *report);
