/* The longest waits and holds. Once there are enough, the targets leave out the shorter ones. */
#include "analyses/locks/private.h"
#include "report/kinds/locks.h"

static int compare_longest_first(const void *left, const void *right)
{
	const struct lock_episode *a = left, *b = right;

	return COMPARE(b->duration_ns, a->duration_ns);
}

static void keep_longest(struct locks *locks)
{
	if (locks->episodes.count <= REPORT_EPISODES_KEPT)
		return;
	vec_sort(&locks->episodes, compare_longest_first);
	locks->episodes.count = REPORT_EPISODES_KEPT;
	locks->shortest_episode_ns = vec_last(&locks->episodes)->duration_ns;
	STORE(locks->tables->shortest_episode_ns, locks->shortest_episode_ns);
}

/* Draining stops at an entry that is still being written. If it is still unfinished the next time,
 * it is skipped, because its writer may have been killed. */
static void drain_lane(struct locks *locks, unsigned lane)
{
	struct lock_ring *ring = &locks->tables->rings[lane];
	uint32_t first = locks->episodes_read[lane], place = first, end = LOAD(ring->written);

	for (; place != end && place - first < LOCK_RING_SIZE; place++) {
		const struct lock_episode *episode = &ring->episodes[place % LOCK_RING_SIZE];
		bool is_finished = LOAD(episode->sequence) == place + 1;

		if (!is_finished && (place != first || place + 1 == end))
			break;
		if (!is_finished)
			locks->unfinished_episodes++;
		else if (episode->duration_ns > locks->shortest_episode_ns)
			vec_push(&locks->episodes, *episode);
	}
	locks->episodes_read[lane] = place;
	STORE(ring->read, place);
}

void locks_drain_episodes(struct locks *locks, bool trim)
{
	for (unsigned lane = 0; lane < LOCK_LANES; lane++)
		drain_lane(locks, lane);
	if (trim || locks->episodes.count > (size_t)2 * REPORT_EPISODES_KEPT)
		keep_longest(locks);
}

uint64_t locks_lost_episodes(const struct locks *locks)
{
	uint64_t lost = locks->unfinished_episodes;

	for (unsigned lane = 0; lane < LOCK_LANES; lane++) {
		const struct lock_ring *ring = &locks->tables->rings[lane];

		for (unsigned bit = 0; bit < ARRAY_SIZE(ring->refused); bit++)
			if (UINT64_MAX >> (63 - bit) > locks->shortest_episode_ns)
				lost = count_add(lost, LOAD(ring->refused[bit]));
	}
	return lost;
}
