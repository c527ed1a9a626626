/* Locks that have no functions to probe, seen by their futex calls. */
#include "agent/consumers/locks_private.h"

#include <asm/errno.h>
#include <asm/unistd.h>

#include "agent/consumers/locks_futex.h"
#include "agent/private.h"

static uint32_t stack_at_site(const struct lock_actor *actor, uint64_t acquirer)
{
	const struct hit *hit = ((const struct lock_firing *)actor)->hit;

	(void)acquirer;
	return agent_stack_id(hit, &actor->tables->stacks, &actor->thread->stack_bounds, actor->sp,
	                      hit->site->address | STACK_AT_SITE);
}

/* The lock whose second word this futex is known to be, or 0. */
static uint32_t lock_before(const struct lock_firing *firing, const struct futex_call *futex)
{
	uint32_t index = locks_find_known(firing, futex->address - sizeof(uint32_t), false);

	return shared_entry(firing->actor.tables->locks, index)->flags & LOCK_HAS_SECOND_WORD
	               ? index
	               : 0;
}

/* Where the kernel may not be asked, only the daemon can say that a futex is there. That is too
 * slow for every wait, so a futex that has been waited for before is trusted. */
static bool is_doubtful(const struct lock_firing *firing, const struct futex_call *futex)
{
	return agent_is_forbidden(FORBIDS_SIGPROCMASK) && !lock_before(firing, futex) &&
	       !locks_find_known(firing, futex->address, !futex->is_private);
}

/* The word is a neighbour of the futex's, and may lie in a page that the thread does not use. */
static uint64_t read_word(const void *context, uint64_t address)
{
	const struct lock_firing *firing = context;
	struct futex_call futex = futex_call_of(firing->hit->regs);
	uint64_t word = 0, page = ALIGN_DOWN(futex.address, MIN_PAGE_BYTES);

	if (address - page <= MIN_PAGE_BYTES - sizeof(word) && !is_doubtful(firing, &futex))
		agent_read(firing->hit, &word, address, sizeof(word));
	else
		agent_read_doubtful(firing->hit, &word, address, sizeof(word));
	return word;
}

static void begin_wait(const struct lock_firing *firing, const struct futex_call *futex)
{
	const struct lock_actor *actor = &firing->actor;
	struct lock_futex_wait wait;

	/* The wait of a lock function is counted as that lock's. */
	if (locks_call_in_progress(firing))
		return;
	uint32_t stack = stack_at_site(actor, 0);
	enum lock_kind outer = lock_stack_call_kind(actor->tables, stack);

	if (outer && outer != LOCK_CUSTOM && !actor->thread->events) {
		agent_ask(firing->hit, ASK_LOCK_CALL,
		          (const uint64_t[4]){futex->address, futex->expected, futex->is_timed});
		if (LOAD(actor->thread->call_count))
			return;
	}
	if (!futex_judge_wait(futex, lock_stack_role(actor->tables, stack),
	                      (struct futex_reader){read_word, firing}, &wait) ||
	    (is_doubtful(firing, futex) && !agent_can_read(futex->address)))
		return;
	struct lock_call *call = locks_begin_call(
	        firing,
	        lock_before(firing, futex) ? futex->address - sizeof(uint32_t) : wait.address);

	if (!call)
		return;
	call->stack = stack;
	lock_futex_sleep(actor, call, &wait);
	STORE(actor->thread->call_count, actor->thread->call_count + 1);
}

static void wake(const struct lock_firing *firing, const struct futex_call *futex)
{
	struct lock_tables *tables = firing->actor.tables;
	uint32_t index = lock_before(firing, futex), value = 0;

	if (!index) {
		index = locks_find_known(firing, futex->address, !futex->is_private);
		if (lock_queue_length(LOAD(shared_entry(tables->locks, index)->queue)))
			agent_read(firing->hit, &value, futex->address, sizeof(value));
	}
	if (index)
		lock_futex_wake(&firing->actor, index,
		                (struct lock_futex_wake){futex_has_counted_up(value),
		                                         futex_wakes_all(futex)});
}

void locks_before_system_call(struct lock_firing *firing)
{
	struct futex_call futex = futex_call_of(firing->hit->regs);

	if ((uint32_t)registers_result(firing->hit->regs) != __NR_futex)
		return;
	firing->actor.stack = stack_at_site;
	if (futex_command_waits(futex.command))
		begin_wait(firing, &futex);
	else if (futex_command_wakes(futex.command))
		wake(firing, &futex);
}

void locks_after_system_call(const struct lock_firing *firing)
{
	struct lock_thread *thread = firing->actor.thread;
	uint32_t count = LOAD(thread->call_count);
	struct lock_call *call = &thread->calls[(count - 1) % LOCK_CALLS_NESTED];
	bool timed_out = (int)registers_result(firing->hit->regs) == -ETIMEDOUT;

	if (!count || call->kind != LOCK_FUTEX || call->sp != firing->actor.sp)
		return;
	STORE(thread->call_count, count - 1);
	lock_answer(&firing->actor, call, timed_out ? LOCK_GAVE_UP : LOCK_ACQUIRED);
}
