#include "stats/lock_recording.h"

#include "stats/bucket.h"

enum {
	RING_FLOOR_NS = 512,
	RING_STEPS = 8,
};

static unsigned lane_of(const struct lock_actor *actor)
{
	return (unsigned)actor->thread->tid % LOCK_LANES;
}

static inline __attribute__((always_inline)) struct lock_tally *
find_tally(struct shared_table table, uint32_t lock, enum lock_role role, uint32_t detail,
           unsigned lane)
{
	uint32_t index =
	        shared_table_intern(table, (uint64_t)lock << 32 | detail, role * LOCK_LANES + lane);

	return index ? (struct lock_tally *)shared_table_key(table, index) : NULL;
}

static RARE struct lock_tally *tally_for(const struct lock_actor *actor, uint32_t lock,
                                         enum lock_role role, uint32_t detail)
{
	struct lock_tally *tally = find_tally(shared_table_of(actor->tables->tallies), lock, role,
	                                      detail, lane_of(actor));

	if (!tally)
		FETCH_ADD(actor->tables->lost[LOCK_LOST_TALLIES], 1);
	return tally;
}

static void add_to_sum(struct lock_tally *tally, uint64_t count, uint64_t ns)
{
	if (!tally)
		return;
	FETCH_ADD(tally->count, count);
	FETCH_ADD(tally->ns, ns);
}

static void add_to_bucket(struct lock_tally *tally, uint64_t ns)
{
	if (!tally)
		return;
	FETCH_ADD(tally->count, 1);
	if (ns > tally->ns)
		tally->ns = ns;
}

/* The timeline keeps the longest episodes. So once a ring is half full, it takes only those above a
 * threshold, which rises as it fills. */
static bool has_room(uint32_t used, uint64_t duration_ns)
{
	const uint32_t half = LOCK_RING_SIZE / 2, step = half / RING_STEPS;

	return used < half || (used < LOCK_RING_SIZE &&
	                       duration_ns >= (uint64_t)RING_FLOOR_NS << (used - half) / step);
}

void lock_record_episode(const struct lock_actor *actor, uint32_t lock, uint32_t stack,
                         bool holding, uint64_t start_ns)
{
	struct lock_ring *ring = &actor->tables->rings[lane_of(actor)];
	uint64_t duration_ns = elapsed_ns(start_ns, actor->now_ns);

	if (duration_ns <= actor->tables->shortest_episode_ns)
		return;
	uint32_t place = LOAD(ring->written);

	do {
		if (!has_room(place - LOAD(ring->read), duration_ns)) {
			FETCH_ADD(ring->refused[63 - __builtin_clzll(duration_ns)], 1);
			return;
		}
	} while (!__atomic_compare_exchange_n(&ring->written, &place, place + 1, false,
	                                      __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
	struct lock_episode *episode = &ring->episodes[place % LOCK_RING_SIZE];

	*episode = (struct lock_episode){.sequence = place,
	                                 .lock = lock,
	                                 .stack = stack,
	                                 .pid = actor->thread->pid,
	                                 .tid = actor->thread->tid,
	                                 .holding = holding,
	                                 .start_ns = start_ns,
	                                 .duration_ns = duration_ns};
	STORE(episode->sequence, place + 1);
}

void lock_record_wait(const struct lock_actor *actor, uint32_t lock, const struct lock_call *call)
{
	struct lock_waits *waits = waits_at(actor, lock);
	uint64_t wait_ns = elapsed_ns(call->start_ns, actor->now_ns);

	FETCH_ADD(waits->contentions, 1);
	FETCH_ADD(waits->wait_ns, wait_ns);
	add_to_sum(tally_for(actor, lock, TALLY_WAITER, call->stack), 1, wait_ns);
	add_to_bucket(tally_for(actor, lock, TALLY_WAIT_TIME, bucket_of(wait_ns)), wait_ns);
}

void lock_record_hold(const struct lock_actor *actor, uint32_t index, bool alone, uint64_t hold_ns)
{
	struct lock *lock = lock_at(actor, index);
	struct shared_table quiet = shared_table_of(actor->tables->quiet_tallies);
	unsigned bucket = bucket_of(hold_ns);

	if (alone)
		lock->hold_ns += hold_ns;
	else
		FETCH_ADD(lock->hold_ns, hold_ns);
	add_to_bucket(lock->flags & LOCK_EVENTFUL
	                      ? tally_for(actor, index, TALLY_HOLD_TIME, bucket)
	                      : find_tally(quiet, index, TALLY_HOLD_TIME, bucket, 0),
	              hold_ns);
}

void lock_count_last_hold(struct lock_tables *tables, struct lock_thread *thread)
{
	uint32_t tally = thread->uncounted;

	if (unlikely(!tally))
		return;
	STORE(thread->uncounted, 0);
	FETCH_ADD(shared_entry(tables->quiet_tallies, tally)->count, 1);
}

/* The unlock that follows must wait for all this, so it is worth sparing it the hash. A store to an
 * address that depends on the clock would hold it up longer still, so that is put off. */
bool lock_record_familiar_hold(const struct lock_actor *actor, uint32_t index, uint64_t hold_ns)
{
	struct lock_tables *tables = actor->tables;
	struct lock *lock = lock_at(actor, index);
	uint64_t bucket = likely(hold_ns < 2 * BUCKETS_PER_ROW) ? hold_ns : bucket_of(hold_ns);
	uint64_t wide = (uint64_t)index << 32 | bucket;
	uint32_t *recent = &actor->thread->recent_tallies[(index + bucket) % LOCK_TALLIES_KEPT];
	uint32_t found = *recent;

	if (unlikely(lock->flags & LOCK_EVENTFUL))
		return false;
	if (unlikely(shared_entry(tables->quiet_tallies, found)->key.wide != wide)) {
		found = shared_table_find(shared_table_of(tables->quiet_tallies), wide,
		                          TALLY_HOLD_TIME * LOCK_LANES);
		if (!found)
			return false;
		*recent = found;
	}
	struct lock_tally *tally = shared_entry(tables->quiet_tallies, found);

	if (unlikely(hold_ns > tally->ns))
		tally->ns = hold_ns;
	lock->hold_ns += hold_ns;
	STORE(actor->thread->uncounted, found);
	return true;
}

void lock_count_stack(const struct lock_actor *actor, uint32_t lock, enum lock_role role,
                      uint32_t stack)
{
	add_to_sum(tally_for(actor, lock, role, stack), 1, 0);
}

/* ---- Blame ---- */

void lock_blame(const struct lock_actor *actor, uint32_t index, uint32_t stack, uint64_t count,
                uint64_t limit_ns)
{
	struct lock_waits *waits = waits_at(actor, index);
	uint64_t blamed_ns = LOAD(waits->blamed_ns), share_ns;

	do {
		share_ns = lock_queue_difference_ns(waited_ns(actor, lock_at(actor, index)),
		                                    blamed_ns);
		share_ns = MIN_OF(share_ns, limit_ns);
	} while (!__atomic_compare_exchange_n(&waits->blamed_ns, &blamed_ns, blamed_ns + share_ns,
	                                      false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
	if (count || share_ns)
		add_to_sum(tally_for(actor, index, TALLY_HOLDER, stack), count, share_ns);
}

RARE void lock_blame_last_releaser(const struct lock_actor *actor, uint32_t index, bool contended,
                                   bool is_last)
{
	struct lock_waits *waits = waits_at(actor, index);
	uint32_t releaser = LOAD(waits->last_releaser);

	if (releaser || contended)
		lock_blame(actor, index, releaser ? releaser - 1 : 0, 0, UINT64_MAX);
	if (releaser && is_last)
		STORE(waits->last_releaser, 0);
}
