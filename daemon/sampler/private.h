/* The inside of a sampler. But for `processes`, all of it belongs to the sampler's thread while
 * that runs. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "base/map.h"
#include "base/vec.h"
#include "daemon/analysis.h"
#include "daemon/sampler/sampler.h"

struct thread_id {
	pid_t pid, tid;
};

typedef VEC(struct thread_id) thread_id_vec;

struct perf;

struct sampler {
	struct engine *engine;
	struct sampler_options options;
	struct sampler_status status;
	atomic_uint_fast64_t lost;
	atomic_bool is_running;
	pthread_t thread;
	int stop_fd;

	pthread_mutex_t lock;
	struct map processes; /* by pid */
	struct perf *perf;    /* NULL with ptrace */
	struct map threads;   /* by tid: those that the clock has looked at */

	struct unwind_frame frames[UNWIND_DEPTH_MAX]; /* of the sample at hand */
};

/* ---- processes.c: which code a process had when a sample was taken ---- */

void sampler_on_life(void *context, struct tracee *tracee, enum life_event event, long detail);

/* Appends every traced thread, and takes note of its process. */
void sampler_list_threads(struct sampler *sampler, thread_id_vec *out);

/* Gives a sample that has its ids and time its layout, which the caller releases, and its frames.
 * False if its process is not traced. */
bool sampler_unwind(struct sampler *sampler, const struct stack_copy *stack, struct sample *sample,
                    enum unwind_end *end);

/* Forgets the processes that ended before that time or, for UINT64_MAX, all. */
void sampler_forget_processes(struct sampler *sampler, uint64_t before_ns);

/* ---- perf.c: samples that the kernel takes ---- */

struct perf *perf_open(struct sampler *sampler, struct error *err);
void perf_close(struct perf *perf);   /* accepts NULL */
int perf_fd(const struct perf *perf); /* readable when a buffer is filling up */
void perf_drain(struct perf *perf);

/* ---- clock.c: samples that the sampler takes itself ---- */

/* Looks at every thread, once for that many periods; with 0, only notes where each starts. */
void sampler_tick(struct sampler *sampler, uint64_t periods);

/* With `wall`: the periods for which a thread was seen running and has yet to be given a stack. */
uint64_t sampler_claim_periods(struct sampler *sampler, pid_t tid);

void sampler_forget_threads(struct sampler *sampler);

/* ---- What depends on the processor ---- */

extern const uint64_t perf_register_mask;

/* values holds one word for each bit of that mask. */
struct unwind_registers perf_unwind_registers(const uint64_t *values);

/* The system call that the code before pc asks for, or SAMPLE_NO_SYSTEM_CALL. */
long system_call_before(const struct layout *layout, uint64_t pc);
