/* Samples by the wall clock. A thread that runs is stopped for its stack, unless perf events can
 * give one. A thread that waits is left alone, since a stop would disturb its system call: /proc
 * says where it stands, and its stack holds still. */
#include "sampler/private.h"

#include <string.h>
#include <sys/syscall.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "engine/engine.h"
#include "stacks/runtimes.h"
#include "tracer/memory.h"
#include "tracer/proc/activity.h"
#include "tracer/restart/partial_call.h"
#include "tracer/wait_target.h"

enum {
	WAITING_STACK_SIZE = 16 << 10, /* the rest is read as it is needed */
	COPY_ATTEMPTS = 3,
	PLACES_KEPT = 16,
};

/* Where a thread has waited before, and the registers that /proc does not give. */
struct place {
	struct buffer frames; /* the pc and stack pointer of each inner frame */
	struct unwind_registers registers;
};

struct thread {
	struct thread_id id;
	struct activity_turns turns; /* when it was last looked at */
	uint64_t owed_periods;       /* see wall_clock_claim_periods */
	bool has_perf_samples;
	struct sample last_wait; /* used again until the thread runs; owns its stack and `on` */
	VEC(struct place) places;
};

static size_t read_stack(void *thread, uint64_t addr, void *out, size_t size)
{
	return memory_peek(((struct thread *)thread)->id.tid, addr, out, size);
}

static void take_registers(void *out, struct tracee *tracee)
{
	struct registers registers;

	if (tracee_registers(tracee, &registers))
		*(struct unwind_registers *)out = stack_registers(&registers);
}

static const struct place *find_place(const struct thread *thread, const struct buffer *frames)
{
	vec_foreach (place, &thread->places)
		if (place->frames.size == frames->size &&
		    memcmp(buffer_text(&place->frames), buffer_text(frames), frames->size) == 0)
			return place;
	return NULL;
}

/* Takes over the place. If there are too many, it replaces one that is chosen as if at random. */
static void add_place(struct thread *thread, struct place place)
{
	if (thread->places.count == PLACES_KEPT) {
		size_t victim = map_hash(place.frames.data, place.frames.size, 0) % PLACES_KEPT;

		buffer_free(&thread->places.items[victim].frames);
		vec_swap_remove(&thread->places, victim);
	}
	vec_push(&thread->places, place);
}

/* Unwinding some frames takes the frame pointer, which only a stop can give. The registers from
 * that stop serve again whenever the thread waits under the same inner frames at the same depth. */
static bool recall_registers(struct sampler *sampler, struct thread *thread,
                             const struct stack *inner, struct unwind_registers *registers)
{
	struct place place = {0};

	for (size_t i = 0; i < inner->depth; i++)
		buffer_add(&place.frames, (uint64_t[]){inner->frames[i].pc, inner->frames[i].sp},
		           2 * sizeof(uint64_t));
	const struct place *known = find_place(thread, &place.frames);

	if (known)
		place.registers = known->registers;
	else
		engine_visit(sampler->engine, thread->id.tid, true, take_registers,
		             &place.registers);
	bool fits = place.registers.value[REGISTER_SP] == registers->value[REGISTER_SP];

	if (fits && !known)
		add_place(thread, place);
	else
		buffer_free(&place.frames);
	if (fits) {
		place.registers.value[REGISTER_PC] = registers->value[REGISTER_PC];
		*registers = place.registers;
	}
	return fits;
}

/* The thread is not stopped, so the copy is made again if it has moved meanwhile. */
static void copy_waiting_stack(struct thread *thread, struct activity_wait *wait, uint8_t *bytes,
                               struct stack_copy *copy)
{
	struct activity_wait after;

	for (int attempt = 1;; attempt++) {
		uint64_t pc = wait->pc, sp = wait->sp;

		partial_call_see_through(thread->id.tid, &pc, &sp);
		*copy = (struct stack_copy){
		        .pid = thread->id.pid,
		        .tid = thread->id.tid,
		        .registers.known = 1 << REGISTER_PC | 1 << REGISTER_SP,
		        .start = sp,
		        .bytes = bytes,
		        .size = memory_peek(thread->id.tid, sp, bytes, WAITING_STACK_SIZE),
		        .read = read_stack,
		        .context = thread};
		copy->registers.value[REGISTER_PC] = pc;
		copy->registers.value[REGISTER_SP] = sp;
		runtimes_copy(copy);
		if (attempt == COPY_ATTEMPTS ||
		    activity_read(thread->id.pid, thread->id.tid, &after) != THREAD_WAITING ||
		    (after.sp == wait->sp && after.pc == wait->pc))
			return;
		runtimes_free_copy(copy);
		*wait = after;
	}
}

/* A runtime's frames can change though the thread comes back to wait at the very same place. */
static bool has_moved(const struct thread *thread, struct activity_turns before)
{
	return activity_turns(thread->id.pid, thread->id.tid).arrivals != before.arrivals;
}

static bool unwind_copy(struct sampler *sampler, struct thread *thread, struct stack_copy *copy,
                        struct sample *sample)
{
	if (!sampler_unwind(sampler, copy, sample))
		return false;
	return sample->stack.end != UNWIND_NEEDS_REGISTERS ||
	       !recall_registers(sampler, thread, &sample->stack, &copy->registers) ||
	       sampler_unwind(sampler, copy, sample);
}

/* Returns false if the thread's stack must be taken by a stop after all. */
static bool unwind_wait(struct sampler *sampler, struct thread *thread, struct activity_wait wait,
                        struct activity_turns turns)
{
	struct sample sample = {
	        .pid = thread->id.pid, .tid = thread->id.tid, .cpu = -1, .time_ns = clock_now_ns()};
	uint8_t bytes[WAITING_STACK_SIZE];
	struct stack_copy copy;

	copy_waiting_stack(thread, &wait, bytes, &copy);
	char *on =
	        sampler->options.names_waits ? wait_target_describe(thread->id.tid, &wait) : NULL;
	bool is_torn = copy.runtimes && has_moved(thread, turns);
	bool is_unwound = !is_torn && unwind_copy(sampler, thread, &copy, &sample);

	runtimes_free_copy(&copy);
	if (!is_unwound) {
		free(on);
		return !is_torn;
	}
	sample.on = on;
	sample.waiting = true;
	sample.system_call = MAX_OF(wait.system_call, SAMPLE_NO_SYSTEM_CALL);
	/* After a stop, a timed wait goes on as restart_syscall, which tells the user nothing. */
	if (wait.system_call == SYS_restart_syscall) {
		long original = system_call_before(sample.stack.layout, wait.pc);

		sample.system_call = original >= 0 ? original : sample.system_call;
	}
	free(thread->last_wait.on);
	thread->last_wait = sample;
	return true;
}

/* A thread that has given no perf sample yet is stopped, since it may end before it gives one. */
static void sample_running(struct sampler *sampler, struct thread *thread, uint64_t periods)
{
	struct stop stop;

	if (thread->has_perf_samples && !sampler_uses_stops(sampler, thread->id.pid))
		thread->owed_periods += periods;
	else if (!sampler_take_stop(sampler, thread->id.tid, periods, &stop) ||
	         !sampler_hand_over_stop(sampler, &stop))
		sampler->unsampled_wall_periods += periods;
}

static void look_at(struct sampler *sampler, struct thread *thread, uint64_t periods)
{
	struct activity_turns turns = activity_turns(thread->id.pid, thread->id.tid);
	struct activity_wait wait;

	/* The CPU time of a thread that has just woken grows only at the kernel's next tick. */
	if (!turns.run_ns || turns.run_ns != thread->turns.run_ns ||
	    turns.arrivals != thread->turns.arrivals || !thread->last_wait.stack.depth ||
	    thread->last_wait.stack.lacks_runtime_copy) {
		enum activity activity = activity_read(thread->id.pid, thread->id.tid, &wait);

		stack_free(&thread->last_wait.stack);
		if (activity == THREAD_WAITING && !unwind_wait(sampler, thread, wait, turns))
			activity = THREAD_RUNNING;
		if (activity == THREAD_WAITING && !thread->last_wait.stack.depth)
			sampler->unsampled_wall_periods += periods;
		if (activity == THREAD_RUNNING)
			sample_running(sampler, thread, periods);
	}
	thread->turns = turns;
	if (thread->last_wait.stack.depth) {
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

	/* The newest threads come first, since they are the likeliest to end meanwhile. */
	for (size_t i = ids.count; i--;) {
		const struct thread_id *id = &ids.items[i];
		struct thread *thread = map_remove(&sampler->threads, (uint64_t)id->tid);

		if (!thread) {
			thread = mem_zalloc(sizeof(*thread));
			thread->id = *id;
		}
		map_put(&alive, (uint64_t)id->tid, thread);
		look_at(sampler, thread, periods);
	}
	vec_foreach (id, &ids)
		if (id->tid == id->pid)
			goroutines_tick(sampler, id->pid, periods);
	sampler->wall_ticks++;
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
		stack_free(&thread->last_wait.stack);
		free(thread->last_wait.on);
		vec_foreach (place, &thread->places)
			buffer_free(&place->frames);
		vec_free(&thread->places);
		free(thread);
	}
	map_free(&sampler->threads);
}
