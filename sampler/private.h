/* The inside of a sampler. What is neither atomic nor under the lock belongs to the sampler's
 * thread while that runs. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "base/map.h"
#include "base/vec.h"
#include "engine/analysis.h"
#include "sampler/sampler.h"
#include "stacks/stacks.h"

struct thread_id {
	pid_t pid, tid;
};

typedef VEC(struct thread_id) thread_id_vec;

struct cpu_clock;
struct perf;

/* CPU time that the traced processes have used while they were sampled. */
struct usage {
	uint64_t run_ns;
	uint64_t kernel_ns; /* about how much of that was in the kernel */
	uint64_t exit_ns;   /* how much of that came after the last stop of a process */
};

struct sampler {
	struct engine *engine;
	struct sampler_options options;
	atomic_uint_fast64_t cost_ns;
	atomic_uint_fast64_t exec_periods; /* of stops that an exec forestalled */
	atomic_bool is_running;
	atomic_bool is_listening; /* the ptrace thread may use perf and cpu_clock */
	pthread_t thread;
	int stop_fd;

	pthread_mutex_t lock;
	struct sampler_status status;
	struct map processes; /* by pid */
	struct cpu_accounts *accounts;

	struct perf *perf;           /* NULL with ptrace */
	struct cpu_clock *cpu_clock; /* NULL with perf events, and with `wall` */
	struct map threads;          /* by tid: those that the wall clock has looked at */

	uint64_t handed_periods, lost_periods;
	uint64_t unsampled_wall_periods;
	bool was_throttled;

	struct unwind_frame frames[UNWIND_DEPTH_MAX]; /* of the sample at hand */
};

/* ---- processes.c: which code a process had when a sample was taken ---- */

void sampler_note_life(struct sampler *sampler, struct tracee *tracee, enum life_event event);

/* Appends every traced thread, and takes note of its process. */
void sampler_list_threads(struct sampler *sampler, thread_id_vec *out);

/* Gives a sample that has its ids and time its layout, which the caller releases, and its frames.
 * False if its process is not traced. */
bool sampler_unwind(struct sampler *sampler, const struct stack_copy *stack, struct sample *sample,
                    enum unwind_end *end);

/* Unwinds, and calls the handler. False if its process is not traced. */
bool sampler_hand_over(struct sampler *sampler, const struct stack_copy *stack,
                       struct sample *sample);

/* Forgets the processes that ended before that time or, for UINT64_MAX, all. */
void sampler_forget_processes(struct sampler *sampler, uint64_t before_ns);

/* ---- accounts.c: the CPU time that the samples must add up to. Thread-safe. ---- */

struct cpu_accounts *accounts_create(void);
void accounts_free(struct cpu_accounts *accounts); /* accepts NULL */

/* Counts a process's time from now or, if it is new, from its birth. Harmless if it is known. */
void accounts_add(struct cpu_accounts *accounts, pid_t pid, bool is_new);
void accounts_on_exit(struct cpu_accounts *accounts, pid_t pid); /* at its last stop */
void accounts_on_end(struct cpu_accounts *accounts, pid_t pid);  /* before it is collected */
struct usage accounts_read(struct cpu_accounts *accounts);

/* ---- perf.c: samples that the kernel takes ---- */

struct perf *perf_open(struct sampler *sampler, struct error *err);
void perf_close(struct perf *perf);   /* accepts NULL */
int perf_fd(const struct perf *perf); /* readable when a buffer is filling up */
bool perf_sees_kernel(const struct perf *perf);
void perf_drain(struct perf *perf);

/* Any thread may call these two. */
void perf_add_thread(struct perf *perf, struct thread_id id, bool is_new);
void perf_end_thread(struct perf *perf, struct thread_id id);

/* ---- stops.c: samples that the sampler takes itself ---- */

struct stop {
	struct captured_stack stack;
	uint64_t time_ns;
	uint64_t count; /* the periods that it stands for */
};

/* For an engine callback. False, with nothing to free, if the thread has no stack to give. */
bool sampler_copy_stop(struct sampler *sampler, struct tracee *tracee, uint64_t count,
                       struct stop *stop);

/* Stops a thread for that, and waits. False, with nothing to free, if the target's thread has gone.
 */
bool sampler_take_stop(struct sampler *sampler, pid_t tid, uint64_t count, struct stop *stop);

/* Calls sampler_hand_over, and frees the stop. */
bool sampler_hand_over_stop(struct sampler *sampler, struct stop *stop);

/* ---- pace.c: when a clock ticks ---- */

struct pace {
	uint64_t period_ns;
	uint64_t ticked_ns; /* the end of the last period that was taken */
	uint64_t rested_ns; /* when the CPU time that was charged is made up for */
	uint64_t due_ns;
};

struct pace pace_begin(uint64_t period_ns, uint64_t now_ns);

/* The periods that a tick at this time stands for; 0 if none is due. */
uint64_t pace_take_periods(struct pace *pace, uint64_t now_ns);

/* After a tick that used this much CPU time: sets when the next is due. */
void pace_charge(struct pace *pace, uint64_t cpu_ns);

/* Lets the calling thread take a CPU as soon as its timer wakes it. Otherwise it would often get
 * one only when a thread of the target goes to sleep, and so never see that thread run. */
void pace_wake_promptly(void);

/* ---- cpu_clock.c: stops, by CPU time ---- */

struct cpu_clock *cpu_clock_create(struct sampler *sampler);
void cpu_clock_free(struct cpu_clock *clock); /* accepts NULL */
void cpu_clock_drain(struct cpu_clock *clock);

/* For the ptrace thread. */
void cpu_clock_add_thread(struct cpu_clock *clock, struct thread_id id, bool is_new);
void cpu_clock_end_thread(struct cpu_clock *clock, struct thread_id id);
void cpu_clock_on_exec(struct cpu_clock *clock, pid_t pid);
void cpu_clock_on_stop(struct cpu_clock *clock, struct tracee *tracee);
uint64_t cpu_clock_tick(struct cpu_clock *clock, uint64_t now_ns); /* returns when it is next due */

/* ---- wall_clock.c: every thread, running or not ---- */

/* Looks at every thread, once for that many periods. */
void wall_clock_tick(struct sampler *sampler, uint64_t periods);

/* The periods for which a thread was seen running and has yet to be given a stack by perf. */
uint64_t wall_clock_claim_periods(struct sampler *sampler, pid_t tid);

void wall_clock_forget_threads(struct sampler *sampler);

/* ---- What depends on the processor ---- */

extern const uint64_t perf_register_mask;

/* values holds one word for each bit of that mask. */
struct unwind_registers perf_unwind_registers(const uint64_t *values);

/* The system call that the code before pc asks for, or SAMPLE_NO_SYSTEM_CALL. */
long system_call_before(const struct layout *layout, uint64_t pc);
