/* The inside of a sampler. What is neither atomic nor under the lock belongs to the sampler's
 * thread while that runs. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "base/map.h"
#include "base/vec.h"
#include "daemon/analysis.h"
#include "daemon/sampler/sampler.h"
#include "daemon/stacks.h"

struct thread_id {
	pid_t pid, tid;
};

typedef VEC(struct thread_id) thread_id_vec;

struct ended_thread {
	pid_t tid;
	uint64_t run_ns;
};

typedef VEC(struct ended_thread) ended_thread_vec;

struct cpu_clock;
struct perf;

struct sampler {
	struct engine *engine;
	struct sampler_options options;
	struct sampler_status status;
	atomic_uint_fast64_t lost, cost_ns;
	atomic_uint_fast64_t used_ns, sampled_ns; /* of CPU time, as the CPU clock has counted it */
	atomic_bool is_running, notes_endings;
	pthread_t thread;
	int stop_fd;

	pthread_mutex_t lock;
	struct map processes;           /* by pid */
	ended_thread_vec ended_threads; /* with notes_endings */

	struct perf *perf;           /* NULL with ptrace */
	struct cpu_clock *cpu_clock; /* NULL with perf events, and with `wall` */
	struct map threads;          /* by tid: those that the wall clock has looked at */

	struct unwind_frame frames[UNWIND_DEPTH_MAX]; /* of the sample at hand */
};

/* Sleeps until then, or until fd is readable unless it is -1. False once the sampler is to stop. */
bool sampler_wait_until(const struct sampler *sampler, int fd, uint64_t deadline_ns);

/* ---- processes.c: which code a process had when a sample was taken ---- */

void sampler_on_life(void *context, struct tracee *tracee, enum life_event event, long detail);

/* Appends every traced thread, and takes note of its process. */
void sampler_list_threads(struct sampler *sampler, thread_id_vec *out);

/* Those that have ended since the last call. The caller frees them. */
ended_thread_vec sampler_take_ended_threads(struct sampler *sampler);

/* Gives a sample that has its ids and time its layout, which the caller releases, and its frames.
 * False if its process is not traced. */
bool sampler_unwind(struct sampler *sampler, const struct stack_copy *stack, struct sample *sample,
                    enum unwind_end *end);

/* Unwinds, and calls the handler. */
void sampler_hand_over(struct sampler *sampler, const struct stack_copy *stack,
                       struct sample *sample);

/* Forgets the processes that ended before that time or, for UINT64_MAX, all. */
void sampler_forget_processes(struct sampler *sampler, uint64_t before_ns);

/* ---- perf.c: samples that the kernel takes ---- */

struct perf *perf_open(struct sampler *sampler, struct error *err);
void perf_close(struct perf *perf);   /* accepts NULL */
int perf_fd(const struct perf *perf); /* readable when a buffer is filling up */
void perf_drain(struct perf *perf);

/* ---- stops.c: samples that the sampler takes itself ---- */

struct stop {
	struct captured_stack stack;
	uint64_t time_ns, copy_ns;
	uint64_t count; /* the periods that it stands for */
};

/* For any thread. False, with nothing to free, if the target's thread has gone. */
bool sampler_take_stop(struct sampler *sampler, pid_t tid, uint64_t count, struct stop *stop);
void sampler_hand_over_stop(struct sampler *sampler, struct stop *stop); /* and frees it */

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

/* ---- cpu_clock.c: stops, by CPU time ---- */

/* Its thread runs until the sampler is to stop: join it then, and drain once more. */
struct cpu_clock *cpu_clock_start(struct sampler *sampler, struct error *err);
void cpu_clock_drain(struct cpu_clock *clock);
void cpu_clock_join(struct cpu_clock *clock);
void cpu_clock_free(struct cpu_clock *clock); /* accepts NULL */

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
