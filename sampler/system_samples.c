#include "sampler/system.h"

#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "kernel/kernel.h"
#include "kernel/programs/stacks_data.h"
#include "kernel/stacks/machine.h"
#include "sampler/system_samples.h"
#include "sampler/waiting.h"
#include "stacks/kernel_names.h"
#include "stacks/runtimes.h"
#include "tracer/proc/layout.h"
#include "tracer/wait_target.h"

#define INTERRUPTS "[interrupts]"

enum {
	CONTAINER_ID_DIGITS = 64,
	CONTAINER_ID_SHOWN = 12,
};

/* A stack that is kept for later. */
struct kept_stack {
	struct stack stack;
	uint64_t mark; /* for a waker, when it woke; for an absent thread, its switches */
	char *on;
	uint64_t kernel[];
};

void system_samples_init(struct system_samples *samples, const struct sampler_options *options)
{
	size_t count;
	/* The first sample would need them, and reading them then would be part of the profile. */
	const struct kernel_symbol *symbols = kernel_symbols(&count);

	samples->options = *options;
	samples->own_pid_namespace = proc_namespace(getpid(), "ns/pid");
	samples->clock_offset_ns = clock_now_ns() - kernel_now_ns();
	uname(&samples->own);
	for (size_t i = 0; options->wall && i < count; i++)
		if (!strcmp(symbols[i].name, "__sched_text_start"))
			samples->scheduler_start = symbols[i].start;
		else if (!strcmp(symbols[i].name, "__sched_text_end"))
			samples->scheduler_end = symbols[i].start;
}

static void free_kept(struct kept_stack *kept)
{
	if (!kept)
		return;
	stack_free(&kept->stack);
	free(kept->on);
	free(kept);
}

static void free_all_kept(struct map *map)
{
	map_foreach (entry, map)
		free_kept(entry->value);
	map_free(map);
}

void system_samples_free(struct system_samples *samples)
{
	free_all_kept(&samples->wakers);
	free_all_kept(&samples->absent);
	free_all_kept(&samples->absent_before);
}

void system_samples_end_look(struct system_samples *samples)
{
	free_all_kept(&samples->absent_before);
	samples->absent_before = samples->absent;
	samples->absent = (struct map){0};
}

/* ---- Groups ---- */

/* A container is known by its host name, or else by the id in its control group's name. */
static char *name_container(const struct system_samples *samples, const struct system_sample *taken)
{
	if (*taken->host && strcmp(taken->host, samples->own.nodename) != 0)
		return mem_printf("%s [container]", taken->host);
	for (const char *at = taken->cgroup; *at; at++)
		if (strspn(at, "0123456789abcdef") >= CONTAINER_ID_DIGITS)
			return mem_printf("%.*s [container]", CONTAINER_ID_SHOWN, at);
	if (taken->pid_namespace && taken->pid_namespace != samples->own_pid_namespace)
		return mem_printf("pid:%u [container]", taken->pid_namespace);
	return mem_strdup("[host]");
}

/* Frees the name. */
static void add_root(struct stack *stack, char *name)
{
	stack_add_runtime_frame(stack, stack->depth, (struct report_frame){.name = name});
	free(name);
}

/* `taken` is NULL for an interrupt. */
static void add_groups(const struct system_samples *samples, const struct system_sample *taken,
                       struct stack *stack)
{
	enum sample_grouping grouping = samples->options.grouping;

	if (grouping == GROUP_BY_NOTHING)
		return;
	if (!taken)
		add_root(stack, mem_strdup(INTERRUPTS));
	else if (grouping == GROUP_BY_PROCESS)
		add_root(stack, mem_printf("%s [pid %u]", taken->name, taken->pid));
	else
		add_root(stack, mem_printf("%s [program]", taken->name));
	if (grouping == GROUP_BY_CONTAINER)
		add_root(stack, taken ? name_container(samples, taken) : mem_strdup("[host]"));
}

/* ---- The kernel's frames ---- */

/* How many of the frames are an interrupt's; 0 if none is. */
static size_t count_interrupt_frames(const uint64_t *frames, size_t count)
{
	for (; count; count--) {
		const struct kernel_symbol *symbol = kernel_symbol_at(frames[count - 1]);

		if (symbol && kernel_function_enters_interrupt(symbol->name))
			break;
	}
	return count;
}

/* The kernel leaves its scheduler's frames out of the stack of a thread that is off the processors.
 * So they go from that of one that has just come back too. */
static size_t copy_kernel_frames(const struct system_samples *samples,
                                 const struct sent_stack *sent, uint64_t *out)
{
	const struct system_sample *taken = sent->extra;
	size_t count = 0;

	for (size_t i = taken->kind == SYSTEM_RESUMED; i < sent->record->kernel_count; i++) {
		uint64_t frame = sent->kernel_frames[i];

		if (taken->kind != SYSTEM_RESUMED || frame < samples->scheduler_start ||
		    frame >= samples->scheduler_end)
			out[count++] = frame;
	}
	count = kernel_frames_tidy(out, count,
	                           taken->kind == SYSTEM_WAKING || taken->kind == SYSTEM_RESUMED);
	/* It is a return address, which a stack's first frame is not taken for. */
	if (count && taken->kind != SYSTEM_RUNNING && taken->kind != SYSTEM_IDLE)
		out[0]--;
	return count;
}

/* ---- The user's frames ---- */

static struct stack unwind_sent(struct system_samples *samples, struct unwinder *unwinder,
                                struct sent_stack *sent)
{
	const struct system_sample *taken = sent->extra;

	sent->copy.tid = (pid_t)taken->tid;
	struct stack stack = unwinder_unwind_with_chain(unwinder, sent, sizeof(*taken));

	if (stack.lacks_runtime_copy && unwinder_find_chain(unwinder, sent->copy))
		samples->without_runtime += taken->running + taken->waiting;
	return stack;
}

/* The stack is good if the thread has not left a processor since BPF looked, and is on none now.
 * Otherwise only its first frame is known. */
static struct stack unwind_absent(struct system_samples *samples, struct unwinder *unwinder,
                                  const struct sent_stack *sent, char **on)
{
	const struct system_sample *taken = sent->extra;
	const uint64_t *registers = sent->record->registers;
	pid_t pid = (pid_t)taken->pid, tid = (pid_t)taken->tid;
	struct layout *layout = census_layout(sent->census, pid);
	uint8_t bytes[WAITING_STACK_SIZE];
	struct activity_wait wait;

	if (!registers[USER_PC])
		return (struct stack){0};
	struct stack_copy copy =
	        waiting_copy_stack(pid, tid, layout, registers[USER_PC], registers[USER_SP], bytes);

	copy.registers = kernel_saved_registers(registers);
	struct stack stack = stack_unwind(&copy, USER_IS_NATIVE(registers) ? UNWIND_DEPTH_MAX : 1);

	if (copy.runtimes)
		unwinder_find_chain(unwinder,
		                    (struct stack_copy){.pid = pid, .tid = tid, .layout = layout});
	runtimes_free_copy(&copy);
	if (samples->options.names_waits && activity_read(pid, tid, &wait) == THREAD_WAITING)
		*on = wait_target_describe(tid, &wait);
	struct activity_switches now = activity_switches(pid, tid);

	if (now.departures == taken->switches &&
	    (!now.is_runnable || now.arrivals == now.departures))
		return stack;
	stack_free(&stack);
	free(*on);
	*on = NULL;
	stack = stack_from_frames(pid, layout, &registers[USER_PC], 1);
	stack_add_runtime_frame(&stack, 1, (struct report_frame){.name = RUNTIME_CUT_NAME});
	return stack;
}

/* ---- Samples ---- */

static struct kept_stack *keep(struct stack stack, uint64_t mark, const uint64_t *kernel,
                               size_t depth)
{
	struct kept_stack *kept = mem_zalloc(sizeof(*kept) + depth * sizeof(*kernel));

	kept->stack = stack;
	kept->mark = mark;
	kept->stack.kernel = memcpy(kept->kernel, kernel, depth * sizeof(*kernel));
	kept->stack.kernel_depth = depth;
	return kept;
}

static void finish_stack(const struct system_samples *samples, const struct system_sample *taken,
                         struct stack *stack)
{
	if (samples->options.native)
		runtimes_show_native(stack);
	add_groups(samples, taken, stack);
}

/* What an interrupt does is not the doing of the thread that it has found there. */
static struct kept_stack *take_stack(struct system_samples *samples, struct unwinder *unwinder,
                                     struct sent_stack *sent)
{
	const struct system_sample *taken = sent->extra;
	uint64_t kernel[STACKS_KERNEL_MAX];
	size_t depth = copy_kernel_frames(samples, sent, kernel);
	bool may_be_interrupt = taken->kind == SYSTEM_IDLE || taken->kind == SYSTEM_WAKING;
	size_t in_interrupt = may_be_interrupt ? count_interrupt_frames(kernel, depth) : 0;
	struct stack stack = {0};
	char *on = NULL;

	if (taken->kind == SYSTEM_IDLE && !in_interrupt)
		return NULL;
	if (taken->kind == SYSTEM_ABSENT)
		stack = unwind_absent(samples, unwinder, sent, &on);
	else if (!in_interrupt)
		stack = unwind_sent(samples, unwinder, sent);
	finish_stack(samples, in_interrupt ? NULL : taken, &stack);
	struct kept_stack *kept =
	        keep(stack, taken->kind == SYSTEM_ABSENT ? taken->switches : taken->woken_ns,
	             kernel, in_interrupt ?: depth);

	kept->on = on;
	return kept;
}

static void hand_over(struct system_samples *samples, const struct sent_stack *sent,
                      const struct kept_stack *kept)
{
	const struct system_sample *taken = sent->extra;
	const uint64_t *registers = sent->record->registers;
	struct kept_stack *waker = taken->woken ? map_remove(&samples->wakers, taken->woken) : NULL;
	struct sample sample = {.pid = (pid_t)taken->pid,
	                        .tid = (pid_t)taken->tid,
	                        .cpu = taken->kind == SYSTEM_ABSENT ? -1 : (int)taken->cpu,
	                        .time_ns = sent->record->time_ns + samples->clock_offset_ns,
	                        .count = taken->running,
	                        .system_call = SAMPLE_NO_SYSTEM_CALL,
	                        .stack = kept->stack};

	if (sample.count)
		samples->options.handler(samples->options.context, &sample);
	sample.count = taken->waiting;
	sample.waiting = true;
	sample.on = kept->on;
	sample.waker = waker && waker->mark == taken->woken_ns ? &waker->stack : NULL;
	if (kept->stack.depth && USER_IS_NATIVE(registers))
		sample.system_call =
		        MAX_OF((long)registers[USER_SYSTEM_CALL], SAMPLE_NO_SYSTEM_CALL);
	if (sample.count)
		samples->options.handler(samples->options.context, &sample);
	samples->sampled += taken->running + taken->waiting;
	free_kept(waker);
}

static void replace_kept(struct map *map, uint64_t key, struct kept_stack *kept)
{
	free_kept(map_remove(map, key));
	map_put(map, key, kept);
}

void system_samples_take(void *context, struct unwinder *unwinder, struct sent_stack *sent)
{
	struct system_samples *samples = context;
	const struct system_sample *taken = sent->extra;
	struct kept_stack *kept = taken->kind == SYSTEM_ABSENT
	                                  ? map_remove(&samples->absent_before, taken->tid)
	                                  : NULL;

	if (!kept || kept->mark != taken->switches) {
		free_kept(kept);
		kept = take_stack(samples, unwinder, sent);
	}
	if (!kept)
		return;
	if (taken->tid)
		task_names_note(census_names(sent->census), (pid_t)taken->pid, (pid_t)taken->tid,
		                taken->thread_name);
	if (taken->kind == SYSTEM_WAKING) {
		replace_kept(&samples->wakers, taken->woken, kept);
		return;
	}
	hand_over(samples, sent, kept);
	if (taken->kind == SYSTEM_ABSENT)
		replace_kept(&samples->absent, taken->tid, kept);
	else
		free_kept(kept);
}
