#include "agent/consumers/plockstat.h"

#include "agent/consumer.h"
#include "agent/consumers/libc_lock_layout.h"

struct firing {
	const struct hit *hit;
	enum plockstat_event event;
	union lock_probe probe;
	struct plockstat_call *call;
	uint64_t *args;
};

/* What the lock's memory shows. */
struct view {
	struct lock_snapshot snapshot;
	bool is_mine, is_nested;
};

static struct view view_of(const struct firing *firing, uint64_t lock)
{
	enum lock_library library = firing->probe.library;
	enum lock_kind kind = firing->probe.kind;
	size_t size = lock_snapshot_words(library, kind) * sizeof(uint32_t);
	uint32_t words[LOCK_WORDS_MAX] = {0};

	if (!size || agent_read(firing->hit, words, lock, size) != size)
		return (struct view){0};
	struct lock_snapshot snapshot = lock_snapshot_of(library, kind, words);

	return (struct view){
	        snapshot, lock_snapshot_owner(library, kind, words) == (uint32_t)firing->hit->tid,
	        snapshot.recursive && lock_snapshot_is_nested(library, words)};
}

/* Sets the probe's arguments. For a rwlock, the second always says whether this is a writer. */
static bool fire_with(const struct firing *firing, uint64_t lock, uint64_t value)
{
	bool is_rwlock = firing->probe.kind == LOCK_RWLOCK;

	firing->args[0] = lock;
	firing->args[1] = is_rwlock ? !(firing->probe.flags & CALL_SHARED) : value;
	firing->args[2] = is_rwlock ? value : 0;
	return true;
}

/* True if one lock function has called another for the same lock, as musl's do. */
static bool is_inner_call(const struct firing *firing, uint64_t lock)
{
	const struct plockstat_call *call = firing->call;
	uint64_t sp = registers_sp(firing->hit->regs);

	return call->lock == lock && call->sp >= sp &&
	       (call->sp > sp || call->function != firing->hit->site->address) &&
	       agent_call_is_intact(firing->hit, call->sp, call->return_address);
}

static bool will_block(const struct firing *firing, uint64_t lock)
{
	struct view view = view_of(firing, lock);

	if (view.is_mine && view.snapshot.checks_owner)
		return false;
	return firing->probe.flags & CALL_SHARED ? view.snapshot.taken_alone : view.snapshot.taken;
}

static bool enter(const struct firing *firing)
{
	const struct hit *hit = firing->hit;
	uint64_t sp = registers_sp(hit->regs);
	uint64_t lock =
	        registers_argument(hit->regs, firing->probe.action == ACTION_WAIT_FOR_CONDITION);

	if (is_inner_call(firing, lock))
		return false;
	if (firing->probe.action != ACTION_RELEASE)
		*firing->call = (struct plockstat_call){
		        sp,
		        *(const uint64_t *)return_address_place(sp),
		        hit->site->address,
		        lock,
		        firing->probe.id,
		        (firing->event == PLOCKSTAT_BLOCK || firing->event == PLOCKSTAT_BLOCKED) &&
		                will_block(firing, lock)};
	if (firing->event != PLOCKSTAT_RELEASE)
		return firing->event == PLOCKSTAT_BLOCK && firing->call->has_blocked &&
		       fire_with(firing, lock, 0);
	struct view view = view_of(firing, lock);

	fire_with(firing, lock, 0);
	firing->args[1] = view.is_nested || view.snapshot.taken_alone;
	return true;
}

static bool leave(const struct firing *firing)
{
	struct plockstat_call *call = firing->call;
	int result = (int)registers_result(firing->hit->regs);
	enum lock_outcome outcome = lock_outcome_of(firing->probe.results, result);

	if (call->sp != registers_sp(firing->hit->regs) || call->probe != firing->probe.id)
		return false;
	call->sp = 0;
	if (outcome == LOCK_GAVE_UP && firing->probe.action == ACTION_WAIT_FOR_CONDITION)
		outcome = LOCK_ACQUIRED;
	if (firing->event == PLOCKSTAT_ACQUIRE)
		return outcome == LOCK_ACQUIRED &&
		       fire_with(firing, call->lock,
		                 firing->probe.kind == LOCK_MUTEX &&
		                         view_of(firing, call->lock).is_nested);
	if (firing->event == PLOCKSTAT_BLOCKED)
		return call->has_blocked && fire_with(firing, call->lock, outcome == LOCK_ACQUIRED);
	return firing->event == PLOCKSTAT_ERROR && firing->probe.results == RESULTS_ERRNO &&
	       result && result != LOCK_ERROR_BUSY &&
	       fire_with(firing, call->lock, (uint64_t)result);
}

bool plockstat_fires(const struct hit *hit, bool is_entry, uint64_t detail,
                     struct plockstat_call calls[PLOCKSTAT_EVENTS],
                     uint64_t args[PLOCKSTAT_ARGUMENTS])
{
	enum plockstat_event event = (detail >> 32) % PLOCKSTAT_EVENTS;
	struct firing firing = {hit, event, {.id = (uint32_t)detail}, &calls[event], NULL};

	firing.args = args;
	return is_entry ? enter(&firing) : leave(&firing);
}
