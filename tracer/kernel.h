/* Checks that this kernel, and the sandbox that sonde runs in, offer what sonde needs. The checks
 * run once, on a child of sonde's own, before any target is touched. */
#pragma once
#include <stdbool.h>

struct error;

/* Each fails, with the cause, if something is missing. They succeed if ptrace is forbidden
 * altogether, since tracer/proc/permission.h explains that case better. */
bool kernel_can_trace(struct error *err);
bool kernel_can_patch(struct error *err); /* write to another process's code */

/* Whether sonde may read a target's seccomp filters, and suspend them. */
bool kernel_shows_filters(void);
