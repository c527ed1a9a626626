/* A launched command: our child, in our process group, with our terminal, streams, signal
 * dispositions and mask. It waits before its exec until the daemon has adopted it. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

struct error;
struct launch;

/* Forks the child. Call it before changing any signal and before starting a thread. `streams` is
 * NULL, or three descriptors to become its standard ones, with -1 for each that it keeps. */
struct launch *launch_prepare(char *const *argv, const int *streams, struct error *err);

pid_t launch_pid(const struct launch *launch);
char *const *launch_argv(const struct launch *launch);

/* Lets that process trace the child, which Yama allows only to an ancestor otherwise. */
bool launch_permit(struct launch *launch, pid_t tracer, struct error *err);

/* Lets it exec. If that fails, err->code is the status to exit with, negated. */
bool launch_release(struct launch *launch, struct error *err);

/* Whether it has ended; if so, *status is as a shell gives it. Never blocks. */
bool launch_ended(struct launch *launch, int *status);

/* Whether the program would gain privileges that tracing it drops. */
bool launch_loses_privilege(const struct launch *launch);

/* A child that was never released ends without running the command; any other runs on. Accepts
 * NULL. */
void launch_free(struct launch *launch);

/* Frees a forked process's copy, leaving the child alone. Accepts NULL. */
void launch_forget(struct launch *launch);
