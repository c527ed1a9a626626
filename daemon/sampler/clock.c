/* Samples by the clock. A thread that runs is stopped for its stack, unless perf events can give
 * one. A thread that waits is left alone, since a stop would disturb its system call: /proc says
 * where it stands, and its stack holds still. */
#include "daemon/sampler/private.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "daemon/engine.h"
#include "daemon/stacks.h"
#include "tracer/layout.h"

enum {
	LINE_SIZE = 256,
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
	uint64_t run_ns;         /* its CPU time when it was last looked at */
	uint64_t unsampled_ns;   /* CPU time that no sample stands for yet */
	uint64_t owed_periods;   /* see sampler_claim_periods */
	struct sample last_wait; /* if it has not run since; owns its layout and frames */
	VEC(struct place) places;
};

/* A line of /proc/TID/syscall. */
struct wait {
	long system_call;
	uint64_t sp, pc;
};

enum activity {
	THREAD_GONE,
	THREAD_RUNNING,
	THREAD_WAITING
};

static bool read_line(struct thread_id id, const char *file, char line[LINE_SIZE])
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", id.pid, id.tid, file);
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;
	ssize_t length = read(fd, line, LINE_SIZE - 1);

	close(fd);
	line[MAX_OF(length, 0)] = 0;
	return length > 0;
}

/* 0 if the kernel does not keep it. */
static uint64_t read_run_ns(struct thread_id id)
{
	char line[LINE_SIZE];

	return read_line(id, "schedstat", line) ? strtoull(line, NULL, 10) : 0;
}

/* "running", or the call's number, its arguments if it is in one, sp and pc. */
static enum activity read_activity(struct thread_id id, struct wait *wait)
{
	char line[LINE_SIZE], *at = line;

	*wait = (struct wait){0};
	if (!read_line(id, "syscall", line))
		return THREAD_GONE;
	if (line[0] == 'r')
		return THREAD_RUNNING;
	wait->system_call = strtol(at, &at, 10);
	while (at[0] == ' ' && at[1] == '0') {
		wait->sp = wait->pc;
		wait->pc = strtoull(at, &at, 16);
	}
	return wait->pc ? THREAD_WAITING : THREAD_GONE;
}

static size_t read_memory(pid_t tid, uint64_t addr, void *out, size_t size)
{
	ssize_t got = process_vm_readv(tid, &(struct iovec){out, size}, 1,
	                               &(struct iovec){(void *)addr, size}, 1, 0);

	return (size_t)MAX_OF(got, 0);
}

static bool read_stack(void *thread, uint64_t addr, void *out, size_t size)
{
	return read_memory(((struct thread *)thread)->id.tid, addr, out, size) == size;
}

static struct sample blank_sample(const struct thread *thread)
{
	return (struct sample){.pid = thread->id.pid,
	                       .tid = thread->id.tid,
	                       .cpu = -1,
	                       .time_ns = clock_now_ns(),
	                       .system_call = SAMPLE_NO_SYSTEM_CALL};
}

static void capture(void *stack, struct tracee *tracee)
{
	stack_capture(tracee, stack);
}

static void sample_by_stop(struct sampler *sampler, struct thread *thread, uint64_t count)
{
	struct captured_stack stack = {0};
	enum unwind_end end;

	engine_visit(sampler->engine, thread->id.tid, true, capture, &stack);
	struct sample sample = blank_sample(thread);

	sample.count = count;
	if (stack.layout && sampler_unwind(sampler, &stack.copy, &sample, &end)) {
		sampler->options.handler(sampler->options.context, &sample);
		layout_release(sample.layout);
	}
	stack_capture_free(&stack);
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
static void copy_waiting_stack(struct thread *thread, struct wait *wait, uint8_t *bytes,
                               struct stack_copy *stack)
{
	struct wait after;

	for (int attempt = 1;; attempt++) {
		*stack = (struct stack_copy){
		        .registers.known = 1 << REGISTER_PC | 1 << REGISTER_SP,
		        .start = wait->sp,
		        .bytes = bytes,
		        .size = read_memory(thread->id.tid, wait->sp, bytes, WAITING_STACK_SIZE),
		        .read = read_stack,
		        .context = thread};
		stack->registers.value[REGISTER_PC] = wait->pc;
		stack->registers.value[REGISTER_SP] = wait->sp;
		if (attempt == COPY_ATTEMPTS ||
		    read_activity(thread->id, &after) != THREAD_WAITING ||
		    (after.sp == wait->sp && after.pc == wait->pc))
			return;
		*wait = after;
	}
}

static void unwind_wait(struct sampler *sampler, struct thread *thread, struct wait wait)
{
	struct sample sample = blank_sample(thread);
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

static void look_by_wall_clock(struct sampler *sampler, struct thread *thread, uint64_t periods)
{
	uint64_t run_ns = read_run_ns(thread->id);
	struct wait wait;

	if (!run_ns || run_ns != thread->run_ns || !thread->last_wait.layout) {
		enum activity activity = read_activity(thread->id, &wait);

		forget_wait(thread);
		if (activity == THREAD_WAITING)
			unwind_wait(sampler, thread, wait);
		else if (activity == THREAD_RUNNING && sampler->perf)
			thread->owed_periods += periods;
		else if (activity == THREAD_RUNNING)
			sample_by_stop(sampler, thread, periods);
	}
	thread->run_ns = run_ns;
	if (thread->last_wait.layout) {
		thread->last_wait.count = periods;
		thread->last_wait.time_ns = clock_now_ns();
		sampler->options.handler(sampler->options.context, &thread->last_wait);
	}
}

/* "Running" includes waiting for a CPU, so a sample counts for the CPU time that was really used.
 */
static void look_by_cpu_time(struct sampler *sampler, struct thread *thread, uint64_t periods)
{
	uint64_t run_ns = read_run_ns(thread->id), period_ns = sampler->options.period_ns;
	struct wait wait;

	if (run_ns) {
		thread->unsampled_ns += run_ns - MIN_OF(thread->run_ns, run_ns);
		thread->run_ns = run_ns;
		periods = thread->unsampled_ns / period_ns;
	}
	if (periods && read_activity(thread->id, &wait) == THREAD_RUNNING) {
		thread->unsampled_ns %= period_ns;
		sample_by_stop(sampler, thread, periods);
	}
}

void sampler_tick(struct sampler *sampler, uint64_t periods)
{
	thread_id_vec ids = {0};
	struct map alive = {0};

	sampler_list_threads(sampler, &ids);
	vec_foreach (id, &ids) {
		struct thread *thread = map_remove(&sampler->threads, (uint64_t)id->tid);

		if (!thread) {
			thread = mem_zalloc(sizeof(*thread));
			thread->id = *id;
			thread->run_ns = read_run_ns(*id);
			/* Rounds to the nearest period, so that short threads are not all left out.
			 */
			thread->unsampled_ns = sampler->options.period_ns / 2;
			if (periods) /* it is new, so all its time counts */
				thread->unsampled_ns += MIN_OF(
				        thread->run_ns, periods * sampler->options.period_ns);
		}
		map_put(&alive, (uint64_t)id->tid, thread);
		if (periods && sampler->options.wall)
			look_by_wall_clock(sampler, thread, periods);
		else if (periods)
			look_by_cpu_time(sampler, thread, periods);
	}
	sampler_forget_threads(sampler);
	sampler->threads = alive;
	vec_free(&ids);
}

uint64_t sampler_claim_periods(struct sampler *sampler, pid_t tid)
{
	struct thread *thread = map_get(&sampler->threads, (uint64_t)tid);
	uint64_t periods = thread ? thread->owed_periods : 0;

	if (thread)
		thread->owed_periods = 0;
	return periods;
}

void sampler_forget_threads(struct sampler *sampler)
{
	map_foreach (entry, &sampler->threads) {
		struct thread *thread = entry->value;

		forget_wait(thread);
		vec_free(&thread->places);
		free(thread);
	}
	map_free(&sampler->threads);
}
