/* Whether this kernel, and the sandbox that sonde runs in, have what sonde cannot do without. It is
 * found out once, on a child of sonde's own, before any target is touched. */
#pragma once
#include <stdbool.h>

struct error;

/* Each is false, with the cause, if something is missing. Where ptrace is forbidden altogether
 * they are true, since tracer/proc/permission.h explains that better. */
bool kernel_can_trace(struct error *err);
bool kernel_can_patch(struct error *err); /* write to another process's code */

/* Whether sonde may read a target's seccomp filters, and suspend them. */
bool kernel_shows_filters(void);
