#include "stats/lock_orders.h"

#define GATE_SHARED (UINT32_C(1) << 31)

enum {
	SEVERAL_TAKERS = -1,
	EARLY_GATES_MAX = 8, /* for one thread, since each costs a pass over the orders */
};

/* A semaphore does not count: any thread may post to it, and several may hold it at once. */
static bool is_real_hold(const struct lock_actor *actor, const struct lock_hold *hold)
{
	return lock_hold_is_current(actor->tables, hold) &&
	       lock_kind(shared_entry(actor->tables->locks, hold->lock)) != LOCK_SEMAPHORE;
}

static const struct lock_hold *hold_of(const struct lock_actor *actor, uint32_t lock)
{
	for (uint32_t i = 0; i < lock_hold_count(actor->thread); i++)
		if (actor->thread->holds[i].lock == lock &&
		    lock_hold_is_current(actor->tables, &actor->thread->holds[i]))
			return &actor->thread->holds[i];
	return NULL;
}

/* A custom lock has no shared flag, so it counts as shared if it has several holders. */
static uint32_t gate_of(const struct lock_actor *actor, const struct lock_hold *hold)
{
	bool shared =
	        hold->shared || LOAD(shared_entry(actor->tables->locks, hold->lock)->sharers) > 1;

	return hold->lock | (shared ? GATE_SHARED : 0);
}

static uint32_t stack_of_call(const struct lock_actor *actor, struct lock_call *call)
{
	if (!call->stack)
		call->stack = actor->stack(actor, 0);
	return call->stack;
}

/* Returns the new order, or the one that another thread has just added; 0 if there is no room. */
static uint32_t add_order(const struct lock_actor *actor, struct lock_call *call,
                          const struct lock_hold *first, uint64_t pair)
{
	struct shared_table orders = shared_table_of(actor->tables->orders);
	uint32_t index = shared_table_allocate(orders), count = 0;
	struct lock_order *order = shared_entry(actor->tables->orders, index);

	if (!index)
		return 0;
	for (uint32_t i = 0; i < lock_hold_count(actor->thread) && count < LOCK_GATES_KEPT; i++) {
		const struct lock_hold *hold = &actor->thread->holds[i];

		if (hold != first && is_real_hold(actor, hold))
			order->gates[count++] = gate_of(actor, hold);
	}
	order->taker = actor->thread->tid;
	order->stack = stack_of_call(actor, call);
	return shared_table_publish(orders, index, pair, 0);
}

/* Drops a gate that this call does not hold, or marks it shared if the call only shares it. The
 * order then takes the stack of this call, which is the more dangerous one. */
static RARE void narrow_gate(const struct lock_actor *actor, struct lock_call *call,
                             struct lock_order *order, uint32_t *place)
{
	uint32_t gate = LOAD(*place);
	const struct lock_hold *hold = hold_of(actor, gate & ~GATE_SHARED);
	uint32_t narrowed = hold ? gate | gate_of(actor, hold) : 0;

	if (narrowed == gate)
		return;
	if (narrowed)
		__atomic_compare_exchange_n(place, &gate, narrowed, false, __ATOMIC_SEQ_CST,
		                            __ATOMIC_SEQ_CST);
	else
		STORE(*place, 0);
	order->stack = stack_of_call(actor, call);
}

/* Whether the thread alone holds the gate. The test is quick, and may wrongly say no. */
static bool has_gate_alone(const struct lock_actor *actor, uint32_t gate)
{
	const struct lock *lock = shared_entry(actor->tables->locks, gate & ~GATE_SHARED);

	return lock->owner == actor->thread->tid && lock->sharers <= 1;
}

static RARE void update_order(const struct lock_actor *actor, struct lock_call *call,
                              const struct lock_hold *first, uint32_t index)
{
	if (!is_real_hold(actor, first) || (first->shared && call->flags & CALL_SHARED))
		return;
	index = index ?: add_order(actor, call, first, (uint64_t)first->lock << 32 | call->lock);
	struct lock_order *order = shared_entry(actor->tables->orders, index);

	if (index && order->taker != actor->thread->tid && order->taker != SEVERAL_TAKERS)
		order->taker = SEVERAL_TAKERS;
	for (unsigned i = 0; index && i < LOCK_GATES_KEPT; i++)
		if (LOAD(order->gates[i]))
			narrow_gate(actor, call, order, &order->gates[i]);
}

/* Whether taking the order this time surely adds nothing to what is known of it. */
static bool is_as_before(const struct lock_actor *actor, const struct lock_order *order)
{
	uint32_t any = 0;

#pragma GCC unroll 4
	for (unsigned i = 0; i < LOCK_GATES_KEPT; i++)
		any |= order->gates[i];
	for (unsigned i = 0; any && i < LOCK_GATES_KEPT; i++)
		if (order->gates[i] && !has_gate_alone(actor, order->gates[i]))
			return false;
	return order->taker == SEVERAL_TAKERS || order->taker == actor->thread->tid;
}

void lock_orders_note(const struct lock_actor *actor, struct lock_call *call)
{
	uint32_t count = lock_hold_count(actor->thread);

	if (hold_of(actor, call->lock))
		return; /* taking it again cannot wait for another thread */
	for (const struct lock_hold *hold = actor->thread->holds; count--; hold++) {
		uint32_t index = shared_table_find(shared_table_of(actor->tables->orders),
		                                   (uint64_t)hold->lock << 32 | call->lock, 0);

		if (unlikely(!index ||
		             !is_as_before(actor, shared_entry(actor->tables->orders, index))))
			update_order(actor, call, hold, index);
	}
}

RARE void lock_orders_add_early_gate(const struct lock_actor *actor, uint32_t lock, bool shared)
{
	if (actor->thread->early_gates >= EARLY_GATES_MAX)
		return;
	actor->thread->early_gates++;
	for (uint32_t i = 1; i < shared_table_end(actor->tables->orders); i++) {
		struct lock_order *order = &actor->tables->orders.entries[i];
		unsigned place = 0;

		while (place < LOCK_GATES_KEPT && LOAD(order->gates[place]))
			place++;
		if (order->taker == actor->thread->tid && place < LOCK_GATES_KEPT)
			STORE(order->gates[place], lock | (shared ? GATE_SHARED : 0));
	}
}

bool lock_orders_exclude(const struct lock_order *first, const struct lock_order *second)
{
	for (unsigned i = 0; i < LOCK_GATES_KEPT; i++)
		for (unsigned j = 0; j < LOCK_GATES_KEPT; j++) {
			uint32_t one = first->gates[i], other = second->gates[j];

			if (one && !((one ^ other) & ~GATE_SHARED) && !(one & other & GATE_SHARED))
				return true;
		}
	return false;
}
