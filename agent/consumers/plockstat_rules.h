/* When the plockstat probes fire, for the agent and for BPF alike. Freestanding. */
#pragma once
#include "agent/consumers/libc_lock_layout.h"
#include "agent/consumers/plockstat.h"

struct plockstat_firing {
	const struct hit *hit; /* in the agent */
	enum plockstat_event event;
	union lock_probe probe;
	struct plockstat_call *call;
	uint64_t *args;
	uint32_t tid;
	uint64_t sp; /* where the return address is */
};

/* The file that includes this one defines it. */
static bool plockstat_read(const struct plockstat_firing *firing, void *out, uint64_t addr,
                           size_t size);

/* What the lock's memory shows. */
struct plockstat_view {
	struct lock_snapshot snapshot;
	bool is_mine, is_nested;
};

static inline struct plockstat_view plockstat_view_of(const struct plockstat_firing *firing,
                                                      uint64_t lock)
{
	enum lock_library library = firing->probe.library;
	enum lock_kind kind = firing->probe.kind;
	size_t size = lock_snapshot_words(library, kind) * sizeof(uint32_t);
	uint32_t words[LOCK_WORDS_MAX] = {0};

	if (!size || !plockstat_read(firing, words, lock, size))
		return (struct plockstat_view){0};
	struct lock_snapshot snapshot = lock_snapshot_of(library, kind, words);

	return (struct plockstat_view){
	        snapshot, lock_snapshot_owner(library, kind, words) == firing->tid,
	        snapshot.recursive && lock_snapshot_is_nested(library, words)};
}

/* Sets the probe's arguments. For a rwlock, the second always says whether this is a writer. */
static inline bool plockstat_fire_with(const struct plockstat_firing *firing, uint64_t lock,
                                       uint64_t value)
{
	bool is_rwlock = firing->probe.kind == LOCK_RWLOCK;

	firing->args[0] = lock;
	firing->args[1] = is_rwlock ? !(firing->probe.flags & CALL_SHARED) : value;
	firing->args[2] = is_rwlock ? value : 0;
	return true;
}

/* True if one lock function has called another for the same lock, as musl's do. */
static inline bool plockstat_is_inner_call(const struct plockstat_firing *firing, uint64_t function,
                                           uint64_t lock)
{
	const struct plockstat_call *call = firing->call;
	uint64_t sp = firing->sp, word;

	return call->lock == lock && call->sp >= sp &&
	       (call->sp > sp || call->function != function) &&
	       plockstat_read(firing, &word, call->sp, sizeof(word)) &&
	       word == call->return_address;
}

static inline bool plockstat_will_block(const struct plockstat_firing *firing, uint64_t lock)
{
	struct plockstat_view view = plockstat_view_of(firing, lock);

	if (view.is_mine && view.snapshot.checks_owner)
		return false;
	return firing->probe.flags & CALL_SHARED ? view.snapshot.taken_alone : view.snapshot.taken;
}

static inline bool plockstat_enter(const struct plockstat_firing *firing, uint64_t function,
                                   uint64_t return_address, uint64_t first_argument,
                                   uint64_t second_argument)
{
	uint64_t lock = firing->probe.action == ACTION_WAIT_FOR_CONDITION ? second_argument
	                                                                  : first_argument;

	if (plockstat_is_inner_call(firing, function, lock))
		return false;
	if (firing->probe.action != ACTION_RELEASE)
		*firing->call = (struct plockstat_call){
		        firing->sp,
		        return_address,
		        function,
		        lock,
		        firing->probe.id,
		        (firing->event == PLOCKSTAT_BLOCK || firing->event == PLOCKSTAT_BLOCKED) &&
		                plockstat_will_block(firing, lock)};
	if (firing->event != PLOCKSTAT_RELEASE)
		return firing->event == PLOCKSTAT_BLOCK && firing->call->has_blocked &&
		       plockstat_fire_with(firing, lock, 0);
	struct plockstat_view view = plockstat_view_of(firing, lock);

	plockstat_fire_with(firing, lock, 0);
	firing->args[1] = view.is_nested || view.snapshot.taken_alone;
	return true;
}

static inline bool plockstat_leave(const struct plockstat_firing *firing, int result)
{
	struct plockstat_call *call = firing->call;
	enum lock_outcome outcome = lock_outcome_of(firing->probe.results, result);

	if (call->sp != firing->sp || call->probe != firing->probe.id)
		return false;
	call->sp = 0;
	if (outcome == LOCK_GAVE_UP && firing->probe.action == ACTION_WAIT_FOR_CONDITION)
		outcome = LOCK_ACQUIRED;
	if (firing->event == PLOCKSTAT_ACQUIRE)
		return outcome == LOCK_ACQUIRED &&
		       plockstat_fire_with(firing, call->lock,
		                           firing->probe.kind == LOCK_MUTEX &&
		                                   plockstat_view_of(firing, call->lock).is_nested);
	if (firing->event == PLOCKSTAT_BLOCKED)
		return call->has_blocked &&
		       plockstat_fire_with(firing, call->lock, outcome == LOCK_ACQUIRED);
	return firing->event == PLOCKSTAT_ERROR && firing->probe.results == RESULTS_ERRNO &&
	       result && result != LOCK_ERROR_BUSY &&
	       plockstat_fire_with(firing, call->lock, (uint64_t)result);
}
