/* The calling conventions of the functions that --acquire and --release name, and of Go's. */
#include "agent/consumers/locks_private.h"

#include "agent/private.h"

uint64_t locks_custom_address(const struct hit *hit, struct lock_convention convention)
{
	unsigned place = convention.place;
	uint64_t address = 0;

	if (place == PLACE_USUAL)
		return registers_argument(hit->regs, 0);
	if (place >= PLACE_STACK)
		agent_read(hit, &address,
		           registers_sp(hit->regs) + (place - PLACE_STACK + 1) * sizeof(uint64_t),
		           sizeof(address));
	else if (place >= PLACE_REGISTER)
		address = hit->regs->value[place - PLACE_REGISTER];
	return address;
}

uint64_t locks_go_argument(const struct hit *hit, unsigned n)
{
	return hit->regs->value[n == 0 ? X86_RAX : n == 1 ? X86_RBX : X86_RCX];
}

static uint64_t goroutine_of(const struct hit *hit, enum lock_caller caller)
{
	uint64_t goroutine = registers_goroutine(hit->regs);

	if (caller == CALLER_GOROUTINE_IN_TLS)
		__asm__ volatile("mov %%fs:-8, %0" : "=r"(goroutine));
	return goroutine;
}

bool locks_custom_actor(const struct hit *hit, struct lock_convention convention,
                        struct lock_actor *actor)
{
	uint64_t goroutine, stack[2]; /* a goroutine's record starts with its stack's two ends */

	if (convention.caller == CALLER_THREAD)
		return true;
	goroutine = goroutine_of(hit, convention.caller);
	if (convention.caller == CALLER_GOROUTINE) {
		stack[0] = agent_peek(goroutine);
		stack[1] = agent_peek(goroutine + sizeof(uint64_t));
	} else if (agent_read(hit, stack, goroutine, sizeof(stack)) != sizeof(stack)) {
		return true;
	}
	if (actor->sp < stack[0] || actor->sp >= stack[1])
		return true;
	actor->thread = lock_goroutine_for(actor, goroutine, stack[1]);
	actor->overhead_ns = 0; /* that is a thread's total, and a goroutine changes threads */
	return actor->thread;
}
