/* Finding and naming processes, and ending them. */
#pragma once
#include "tracer/proc/files.h"

/* The caller frees these. Each is "" if the process has gone. */
char *process_name(pid_t pid);         /* as ps shows it; a thread has its own */
char *process_command_line(pid_t pid); /* joined by spaces; its name if it has none */

/* Appends the live processes, other than this one, whose name or program is `name`; all of them if
 * that is NULL. The user's go to `own`, and the rest to `others`, which may be the same or NULL. */
void process_find(const char *name, pid_vec *own, pid_vec *others);

/* A wait status as a shell gives it: 128+N for signal N. */
int process_shell_status(int wait_status);

/* Ends a fork without running the exit handlers, or flushing the streams, of its parent. */
void process_exit(int status) __attribute__((noreturn));

bool process_is_sonde(pid_t pid); /* by its name, which may also be the one that we run under */
