/* Go's sync.Mutex and sync.RWMutex. Their fast paths are inlined, so only the functions in which a
 * goroutine waits, or wakes others, are seen. */
#include "agent/consumers/locks_private.h"

#include "agent/consumers/locks_go.h"

static void begin_wait(const struct lock_firing *firing, uint64_t address)
{
	const struct lock_actor *actor = &firing->actor;
	struct lock_call *call = locks_begin_call(firing, address);

	if (!call)
		return;
	call->stack = actor->stack(actor, 0);
	lock_begin_wait(actor, call);
	STORE(actor->thread->call_count, actor->thread->call_count + 1);
}

/* Before Go 1.20, one function serves a Mutex and both sides of a RWMutex. A Mutex asks it to leave
 * a frame out of profiles, and has been counted already. */
static void wait_for_semaphore(const struct lock_firing *firing, uint64_t semaphore)
{
	int32_t count = 0;

	if (locks_go_argument(firing->hit, 2))
		return;
	agent_read(firing->hit, &count, semaphore + GO_TELLING_COUNT_AFTER, sizeof(count));
	begin_wait(firing, go_rwmutex_around(semaphore, count));
}

void locks_enter_go(const struct lock_firing *firing)
{
	uint64_t argument = locks_go_argument(firing->hit, 0);

	if (firing->probe.action == ACTION_RELEASE) {
		uint32_t index = locks_find_known(firing, argument, false);

		if (index)
			lock_futex_wake(&firing->actor, index, (struct lock_futex_wake){0});
		return;
	}
	if (locks_call_in_progress(firing))
		return;
	if (firing->probe.go == GO_SEMAPHORE)
		wait_for_semaphore(firing, argument);
	else
		begin_wait(firing, argument);
}
