/* What the code around a lock call tells. */
#include "analyses/locks/private.h"

#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "agent/consumers/locks_futex.h"
#include "breakpoints/code/instruction.h"
#include "stacks/stacks.h"
#include "stacks/tail_frames.h"
#include "symbols/image.h"
#include "tracer/proc/activity.h"
#include "tracer/proc/layout.h"

static const uint8_t system_call[] = {0x0f, 0x05};

/* A timed wait that was stopped goes on under another number, and so does a sleep. */
static bool is_futex_call(struct tracee *tracee, long number, const struct futex_call *call)
{
	uint32_t word;

	return number == SYS_futex ||
	       (number == SYS_restart_syscall && call->is_timed &&
	        tracee_read(tracee, call->address, &word, sizeof(word)) == sizeof(word) &&
	        (call->command != FUTEX_WAIT || call->expected || !word));
}

uint64_t locks_futex_at_stop(struct tracee *tracee, struct futex_call *out)
{
	uint8_t code[2 * sizeof(system_call)];
	struct activity_wait wait;
	struct registers regs;

	if (!tracee_registers(tracee, &regs) ||
	    tracee_read(tracee, registers_pc(&regs) - sizeof(system_call), code, sizeof(code)) !=
	            sizeof(code))
		return 0;
	uint64_t end = registers_pc(&regs);

	/* It stands after the instruction or, if that is to be restarted, at it. */
	activity_read(tracee_pid(tracee), tracee_tid(tracee), &wait);
	if (memcmp(code + sizeof(system_call), system_call, sizeof(system_call)) == 0) {
		wait.system_call = (long)registers_result(&regs);
		end += sizeof(system_call);
	} else if (memcmp(code, system_call, sizeof(system_call)) != 0) {
		return 0;
	}
	*out = futex_call_of(&regs);
	return futex_command_waits(out->command) && is_futex_call(tracee, wait.system_call, out)
	               ? end
	               : 0;
}

bool locks_futex_at_signal(struct tracee *tracee, uint64_t frame, struct futex_call *out,
                           struct unwind_registers *registers, uint64_t *end)
{
	static const uint8_t slots[REGISTER_GENERAL_COUNT] = {
	        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
	        REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
	uint8_t code[sizeof(system_call)];
	struct registers regs = {0};
	uint64_t saved[NGREG];

	if (tracee_read(tracee, frame + offsetof(ucontext_t, uc_mcontext.gregs), saved,
	                sizeof(saved)) != sizeof(saved))
		return false;
	for (unsigned i = 0; i < REGISTER_GENERAL_COUNT; i++)
		regs.value[register_from_dwarf(i)] = saved[slots[i]];

	/* The call has failed, or else the thread stands at it to make it again. */
	bool has_failed = (int64_t)registers_result(&regs) == -EINTR;
	uint64_t at = registers_pc(&regs) - (has_failed ? sizeof(system_call) : 0);

	*out = futex_call_of(&regs);
	if ((!has_failed && registers_result(&regs) != SYS_futex) ||
	    !futex_command_waits(out->command) ||
	    tracee_read(tracee, at, code, sizeof(code)) != sizeof(code) ||
	    memcmp(code, system_call, sizeof(code)) != 0)
		return false;
	*end = has_failed ? 0 : at + sizeof(system_call);
	*registers = stack_registers(&regs);
	return true;
}

void locks_each_tail_call(struct image *img, uint64_t function,
                          void (*visit)(void *context, uint64_t target), void *context)
{
	const struct code_range *range = image_range_at(img, function);
	size_t available = 0;
	const uint8_t *bytes = range ? image_bytes(img, range->addr, &available) : NULL;
	size_t size = bytes ? MIN_OF(available, range->size) : 0;
	struct instruction at;

	for (size_t i = 0;
	     i < size && instruction_decode(bytes + i, size - i, range->addr + i, &at);
	     i += at.size) {
		bool is_direct = at.kind == INSTRUCTION_JUMP || at.kind == INSTRUCTION_BRANCH;

		if (is_direct && at.target - range->addr >= range->size)
			visit(context, at.target);
		else if (at.kind == INSTRUCTION_JUMP_INDIRECT && at.displacement_at)
			visit(context, 0);
	}
}

struct search {
	struct locks *locks;
	const struct layout *layout;
	const struct layout_object *object;
	bool found;
};

static void note_if_lock_call(void *context, uint64_t target)
{
	struct search *search = context;
	const struct code_range *range = image_range_at(search->object->image, target);

	search->found |=
	        !target || (range && range->is_plt) ||
	        locks_probe_at(search->locks, search->layout, target + search->object->bias).id;
}

/* Whether the function around addr has a jump that may lead to a lock function. */
static bool may_end_in_lock_call(struct locks *locks, const struct layout *layout, uint64_t addr)
{
	struct search search = {locks, layout, layout_find(layout, addr), false};

	if (search.object && search.object->image)
		locks_each_tail_call(search.object->image, addr - search.object->bias,
		                     note_if_lock_call, &search);
	return search.found;
}

static bool is_same_function(const struct layout *layout, uint64_t a, uint64_t b)
{
	uint64_t first = 0, second = 0;

	return stack_function_at(layout, a, &first) == stack_function_at(layout, b, &second) &&
	       first == second;
}

/* A function that ends by unlocking is usually compiled to jump to the unlock, so the very holder
 * is missing from the stack of its release. */
size_t locks_missing_frames(struct locks *locks, const struct layout *layout,
                            uint64_t return_address, uint64_t acquirer, uint64_t missing[2])
{
	uint64_t callee = stack_callee_before(layout, return_address);
	size_t count = 0;

	if (callee && locks_probe_at(locks, layout, callee).id)
		return 0;
	if (acquirer && !is_same_function(layout, acquirer - 1, return_address - 1) &&
	    may_end_in_lock_call(locks, layout, acquirer - 1))
		missing[count++] = acquirer - 1;
	if (callee && !(count && is_same_function(layout, missing[0], callee)))
		missing[count++] = callee;
	return count;
}
