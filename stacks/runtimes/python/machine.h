/* What a port supplies for CPython, besides the table of versions. */
#pragma once
#include "stacks/runtime.h"

/* Whether a pthread_t, in the process of thread `tid`, is that of the thread with that id. */
bool python_handle_has_id(pid_t tid, uint64_t handle, pid_t id);

/* With -X perf, each Python call passes through a few generated instructions. This steps out of
 * them, given a frame that is in no file. `is_sure` says that it has called the loop. */
bool python_step_out_of_trampoline(struct runtime_walk *walk, bool is_sure);

/* The offset of the field that the function at that address returns from its first argument, or 0
 * if its code does not show that. */
uint32_t python_offset_in_getter(struct image *image, uint64_t addr);
