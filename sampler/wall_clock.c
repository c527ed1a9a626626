/* Samples by the wall clock. A thread that runs is stopped for its stack, unless perf events can
 * give one. A thread that waits is left alone, since a stop would disturb its system call: /proc
 * says where it stands, and its stack holds still. */
#include "sampler/private.h"

#include <sys/syscall.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "engine/engine.h"
#include "tracer/memory.h"
#include "tracer/proc/activity.h"
#include "tracer/proc/layout.h"
#include "tracer/restart/partial_call.h"

enum {
	WAITING_STACK_SIZE = 16 << 10, /* the rest is read as it is needed */
	COPY_ATTEMPTS = 3,
	PLACES_KEPT = 16,
};

/* Where a thread has waited before, and the registers that /proc does not give. */
struct place {
	uint64_t key;
	struct unwind_registers registers;
};

struct thread {
	struct thread_id id;
	uint64_t run_ns;       /* its CPU time when it was last looked at */
	uint64_t owed_periods; /* see wall_clock_claim_periods */
	bool has_perf_samples;
	struct sample last_wait; /* if it has not run since; owns its layout and frames */
	VEC(struct place) places;
};

static bool read_stack(void *thread, uint64_t addr, void *out, size_t size)
{
	return memory_peek(((struct thread *)thread)->id.tid, addr, out, size) == size;
}

static void take_registers(void *out, struct tracee *tracee)
{
	struct registers registers;

	if (tracee_registers(tracee, &registers))
		*(struct unwind_registers *)out = stack_registers(&registers);
}

/* A frame that hangs on the frame pointer takes one stop to unwind. Whenever the thread waits at
 * the same depth and under the same inner frames again, the registers from that stop serve. */
static bool recall_registers(struct sampler *sampler, struct thread *thread,
                             const struct sample *inner, struct unwind_registers *registers)
{
	struct place place = {0};

	for (size_t i = 0; i < inner->depth; i++) {
		place.key = map_hash(&inner->frames[i].pc, sizeof(uint64_t), place.key);
		place.key = map_hash(&inner->frames[i].sp, sizeof(uint64_t), place.key);
	}
	vec_foreach (known, &thread->places) {
		if (known->key == place.key) {
			place.registers = known->registers;
			break;
		}
	}
	if (!place.registers.known) {
		engine_visit(sampler->engine, thread->id.tid, true, take_registers,
		             &place.registers);
		if (place.registers.value[REGISTER_SP] != registers->value[REGISTER_SP])
			return false;
		if (thread->places.count == PLACES_KEPT)
			vec_swap_remove(&thread->places, place.key % PLACES_KEPT);
		vec_push(&thread->places, place);
	}
	place.registers.value[REGISTER_PC] = registers->value[REGISTER_PC];
	*registers = place.registers;
	return true;
}

static void forget_wait(struct thread *thread)
{
	layout_release(thread->last_wait.layout);
	free((void *)thread->last_wait.frames);
	thread->last_wait = (struct sample){0};
}

/* The copy is good if the thread still waits at the same place afterwards. */
static void copy_waiting_stack(struct thread *thread, struct activity_wait *wait, uint8_t *bytes,
                               struct stack_copy *stack)
{
	struct activity_wait after;

	for (int attempt = 1;; attempt++) {
		uint64_t pc = wait->pc, sp = wait->sp;

		partial_call_see_through(thread->id.tid, &pc, &sp);
		*stack = (struct stack_copy){
		        .registers.known = 1 << REGISTER_PC | 1 << REGISTER_SP,
		        .start = sp,
		        .bytes = bytes,
		        .size = memory_peek(thread->id.tid, sp, bytes, WAITING_STACK_SIZE),
		        .read = read_stack,
		        .context = thread};
		stack->registers.value[REGISTER_PC] = pc;
		stack->registers.value[REGISTER_SP] = sp;
		if (attempt == COPY_ATTEMPTS ||
		    activity_read(thread->id.pid, thread->id.tid, &after) != THREAD_WAITING ||
		    (after.sp == wait->sp && after.pc == wait->pc))
			return;
		*wait = after;
	}
}

static void unwind_wait(struct sampler *sampler, struct thread *thread, struct activity_wait wait)
{
	struct sample sample = {
	        .pid = thread->id.pid, .tid = thread->id.tid, .cpu = -1, .time_ns = clock_now_ns()};
	uint8_t bytes[WAITING_STACK_SIZE];
	struct stack_copy stack;
	enum unwind_end end;

	copy_waiting_stack(thread, &wait, bytes, &stack);
	if (!sampler_unwind(sampler, &stack, &sample, &end))
		return;
	if (end == UNWIND_NEEDS_REGISTERS &&
	    recall_registers(sampler, thread, &sample, &stack.registers)) {
		layout_release(sample.layout);
		if (!sampler_unwind(sampler, &stack, &sample, &end))
			return;
	}
	sample.waiting = true;
	sample.system_call = MAX_OF(wait.system_call, SAMPLE_NO_SYSTEM_CALL);
	/* After a stop, a timed wait goes on under this name, which would tell the user nothing. */
	if (wait.system_call == SYS_restart_syscall) {
		long original = system_call_before(sample.layout, wait.pc);

		sample.system_call = original >= 0 ? original : sample.system_call;
	}
	sample.frames = mem_dup(sample.frames, sample.depth * sizeof(*sample.frames));
	thread->last_wait = sample;
}

/* A thread that has yet to give perf a sample may end before it does. */
static void sample_running(struct sampler *sampler, struct thread *thread, uint64_t periods)
{
	struct stop stop;

	if (thread->has_perf_samples)
		thread->owed_periods += periods;
	else if (!sampler_take_stop(sampler, thread->id.tid, periods, &stop) ||
	         !sampler_hand_over_stop(sampler, &stop))
		sampler->unsampled_wall_periods += periods;
}

static void look_at(struct sampler *sampler, struct thread *thread, uint64_t periods)
{
	uint64_t run_ns = activity_run_ns(thread->id.pid, thread->id.tid);
	struct activity_wait wait;

	if (!run_ns || run_ns != thread->run_ns || !thread->last_wait.layout) {
		enum activity activity = activity_read(thread->id.pid, thread->id.tid, &wait);

		forget_wait(thread);
		if (activity == THREAD_WAITING)
			unwind_wait(sampler, thread, wait);
		if (activity == THREAD_WAITING && !thread->last_wait.layout)
			sampler->unsampled_wall_periods += periods;
		if (activity == THREAD_RUNNING)
			sample_running(sampler, thread, periods);
	}
	thread->run_ns = run_ns;
	if (thread->last_wait.layout) {
		thread->last_wait.count = periods;
		thread->last_wait.time_ns = clock_now_ns();
		sampler->handed_periods += periods;
		sampler->options.handler(sampler->options.context, &thread->last_wait);
	}
}

void wall_clock_tick(struct sampler *sampler, uint64_t periods)
{
	thread_id_vec ids = {0};
	struct map alive = {0};

	sampler_list_threads(sampler, &ids);
	vec_foreach (id, &ids) {
		struct thread *thread = map_remove(&sampler->threads, (uint64_t)id->tid);

		if (!thread) {
			thread = mem_zalloc(sizeof(*thread));
			thread->id = *id;
		}
		map_put(&alive, (uint64_t)id->tid, thread);
		look_at(sampler, thread, periods);
	}
	wall_clock_forget_threads(sampler);
	sampler->threads = alive;
	vec_free(&ids);
}

uint64_t wall_clock_claim_periods(struct sampler *sampler, pid_t tid)
{
	struct thread *thread = map_get(&sampler->threads, (uint64_t)tid);

	if (!thread)
		return 0;
	uint64_t periods = thread->owed_periods;

	thread->owed_periods = 0;
	thread->has_perf_samples = true;
	return periods;
}

void wall_clock_forget_threads(struct sampler *sampler)
{
	map_foreach (entry, &sampler->threads) {
		struct thread *thread = entry->value;

		sampler->unsampled_wall_periods += thread->owed_periods;
		forget_wait(thread);
		vec_free(&thread->places);
		free(thread);
	}
	map_free(&sampler->threads);
}
