#include "engine/concerns/faults.h"

#include <string.h>
#include <sys/syscall.h>

#include "breakpoints/patch/leave_probe.h"
#include "engine/concerns/hold.h"
#include "engine/concerns/parking.h"
#include "symbols/image.h"
#include "tracer/proc/maps.h"
#include "tracer/signal_frames.h"

enum {
	FAULTS_KEPT = 16,
	SAME_STACK_BYTES = 8 << 20,
	MOST_SKIPPED_BYTES = 16, /* by a handler that steps over the instruction */
};

/* A thread that the C library has started has its thread pointer at the top of its stack. */
static void find_own_stack(struct tracee *tracee, uint64_t sp)
{
	uint64_t top = cpu_thread_pointer(tracee_cpu(tracee));
	struct maps maps = {0};

	maps_read(tracee->tid, &maps, NULL);
	const struct mapping *stack = maps_find(&maps, sp);
	bool is_first = stack && !strcmp(stack->path, "[stack]");

	if (is_first ||
	    (stack && stack == maps_find(&maps, top) &&
	     (tracee->tid != tracee->process->pid ||
	      signal_frames_is_thread_stack(&patch_set_of(tracee)->memory, stack->end)))) {
		tracee->stack_start = stack->start;
		tracee->stack_end = is_first ? stack->end : top;
	}
	maps_free(&maps);
}

bool faults_is_on_own_stack(struct tracee *tracee, uint64_t addr)
{
	if (addr < tracee->stack_start || addr >= tracee->stack_end)
		find_own_stack(tracee, addr);
	return addr >= tracee->stack_start && addr < tracee->stack_end;
}

/* A fault on any other stack is a coroutine's, which may be resumed however long after. */
static bool is_on_own_stack(struct tracee *tracee, struct fault *fault)
{
	fault->is_elsewhere = fault->is_elsewhere || !faults_is_on_own_stack(tracee, fault->sp);
	return !fault->is_elsewhere;
}

void faults_remember(struct tracee *tracee, struct fault fault)
{
	for (size_t i = 0; i < tracee->faults.count; i++)
		if (tracee->faults.items[i].sp == fault.sp ||
		    (tracee->faults.count >= FAULTS_KEPT &&
		     is_on_own_stack(tracee, &tracee->faults.items[i])))
			vec_swap_remove(&tracee->faults, i);
	vec_push(&tracee->faults, fault);
}

void faults_translate(struct tracee *tracee, siginfo_t *info)
{
	const struct cpu *cpu = tracee_cpu(tracee);
	struct fault fault = {.pc = cpu_pc(cpu), .sp = cpu_sp(cpu), .signal = info->si_signo};

	if (!leave_probe_translate(patch_set_of(tracee), &fault.pc, &fault.sp,
	                           &fault.after_hooks) ||
	    fault.pc == cpu_pc(cpu))
		return;
	if ((uintptr_t)info->si_addr == cpu_pc(cpu)) {
		info->si_addr = (void *)fault.pc;
		stop_set_info(tracee->tid, info);
	}
	cpu_pc(tracee_change_cpu(tracee)) = fault.pc;
	cpu_sp(tracee_change_cpu(tracee)) = fault.sp;
	parking_leave_probe(tracee);
	faults_remember(tracee, fault);
}

void faults_inherit(struct tracee *child, const struct tracee *parent)
{
	child->faults = parent->faults;
	vec_unshare(&child->faults);
}

/* Whether a jump lies over the fault's pc. Go's handler never goes back there. */
static bool is_covered(const struct patch_set *patch_set, const struct fault *fault)
{
	const struct object *object = patch_set_object_at(patch_set, fault->pc);

	return object && object->image && !image_is_go(object->image) &&
	       patch_set_redirect(patch_set, fault->pc, false) != fault->pc;
}

static bool blocks_faults(const struct tracee *tracee)
{
	return stop_get_mask(tracee->tid) &
	       (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE));
}

static bool blocks_own_signal(const struct tracee *tracee, const struct fault *fault)
{
	return fault->signal && (stop_get_mask(tracee->tid) & SIGNAL_BIT(fault->signal));
}

static void uncover(struct tracee *tracee, struct fault *fault)
{
	if (fault->is_uncovered || tracee->process->muted ||
	    !is_covered(patch_set_of(tracee), fault))
		return;
	fault->is_uncovered = true;
	vec_push(&space_of(tracee)->tasks.news.pushed_pcs, fault->pc);
	hold_await_task(tracee, TASK_CHOOSE);
}

/* A handler that blocks its signal must make a system call to leave, if the thread is to survive
 * another fault. One that does not, or that has interrupted a coroutine, may give no such sign. */
void faults_on_handler(struct tracee *tracee)
{
	vec_foreach (fault, &tracee->faults) {
		if (fault->in_handler)
			continue;
		fault->in_handler = true;
		fault->altstack = signal_frames_altstack(&patch_set_of(tracee)->memory,
		                                         cpu_sp(tracee_cpu(tracee)));
		fault->was_blocked = blocks_own_signal(tracee, fault);
		if (is_covered(patch_set_of(tracee), fault) &&
		    (!fault->was_blocked || !is_on_own_stack(tracee, fault)))
			uncover(tracee, fault);
	}
}

/* Whether its handler has returned to another place, or has left a coroutine that another thread
 * may take up. This thread need not wait for its return any longer. */
static bool is_given_up(struct tracee *tracee, struct fault *fault)
{
	return (tracee->syscall.call.number == SYS_rt_sigreturn && fault->was_blocked) ||
	       (tracee->process->threads.count > 1 && !is_on_own_stack(tracee, fault));
}

void faults_after_call(struct tracee *tracee)
{
	for (size_t i = tracee->faults.count; i--;) {
		struct fault *fault = &tracee->faults.items[i];

		if (blocks_own_signal(tracee, fault))
			continue;
		uncover(tracee, fault);
		if (fault->is_uncovered && is_given_up(tracee, fault))
			vec_swap_remove(&tracee->faults, i);
	}
}

/* A handler may also step over the instruction that faulted, or into the window in another way. */
bool faults_on_return(struct tracee *tracee)
{
	const struct cpu *cpu = tracee_cpu(tracee);
	bool after_hooks = false;

	for (size_t i = 0; i < tracee->faults.count; i++) {
		struct fault *fault = &tracee->faults.items[i];

		/* Go's handler pushes one word, so that the thread returns into a call. */
		if (fault->sp - cpu_sp(cpu) > sizeof(uint64_t))
			continue;
		if (cpu_pc(cpu) - fault->pc >= MOST_SKIPPED_BYTES)
			uncover(tracee, fault);
		after_hooks = fault->after_hooks && fault->pc == cpu_pc(cpu);
		vec_swap_remove(&tracee->faults, i);
		break;
	}
	uint64_t pc = patch_set_redirect(patch_set_of(tracee), cpu_pc(cpu), after_hooks);

	if (pc != cpu_pc(cpu))
		cpu_pc(tracee_change_cpu(tracee)) = pc;
	return after_hooks;
}

void faults_forget_abandoned(struct tracee *tracee)
{
	uint64_t sp = cpu_sp(tracee_cpu(tracee));

	for (size_t i = 0; i < tracee->faults.count; i++) {
		struct fault *fault = &tracee->faults.items[i];

		if (sp - fault->sp < SAME_STACK_BYTES &&
		    sp - (uintptr_t)fault->altstack.ss_sp >= fault->altstack.ss_size &&
		    !blocks_faults(tracee) && is_on_own_stack(tracee, fault))
			vec_swap_remove(&tracee->faults, i);
	}
}
