/* A timer on the ptrace thread, for an analysis that must stop a thread at the very moment at which
 * it has seen it run. To hand that to the ptrace thread from another would take longer than many
 * threads run between two sleeps. The callbacks are in engine/analysis.h. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct engine;
struct tracee;

/* Calls every analysis's `tick` now. When it returns, no earlier callback is still running. Not
 * for callbacks. */
void ticks_run_now(struct engine *engine);

/* The same for a callback on the ptrace thread: they are called just after it. */
void ticks_run_soon(struct engine *engine);

/* For `tick` only. Asks a thread to stop, and does not wait. When it has stopped, at an address of
 * its own code, every analysis's `interrupted` is called and the thread runs on. That never
 * happens if it ends or execs first. False if the thread is already stopped, or is not traced. */
bool ticks_interrupt(struct engine *engine, pid_t tid);

/* For `tick` only. How long the ptrace thread has had to wait for a CPU since its timer woke it.
 * UINT64_MAX if something else woke it, if the kernel does not tell, or if the tick before did not
 * call ticks_time_waking. */
uint64_t ticks_queued_ns(void);
void ticks_time_waking(void);

/* For `interrupted`: whether the stop found the thread in a wait, or on its way into one. */
bool ticks_found_waiting(struct tracee *tracee);

/* For `interrupted`: whether the stop found it in one of sonde's hooks, which it has left since. */
bool ticks_found_in_hook(const struct tracee *tracee);
