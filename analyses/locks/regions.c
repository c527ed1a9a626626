/* A lock in shared memory counts as one lock, even if processes map it at different addresses. */
#include "analyses/locks/private.h"

#include <string.h>

#include "tracer/proc/maps.h"

static struct lock_region share(struct locks *locks, pid_t pid, const struct mapping *mapping)
{
	uint64_t base = mapping->start - mapping->offset;
	size_t i = 0;

	pthread_mutex_lock(&locks->mutex);
	while (i < locks->spaces.count && (locks->spaces.items[i].device != mapping->device ||
	                                   locks->spaces.items[i].inode != mapping->inode))
		i++;
	if (i == locks->spaces.count)
		vec_push(&locks->spaces,
		         (struct shared_space){mapping->device, mapping->inode, base, pid});
	uint64_t shift = locks->spaces.items[i].base - base;

	pthread_mutex_unlock(&locks->mutex);
	return (struct lock_region){mapping->start, mapping->end, shift,
	                            LOCK_SHARED_SPACE | (uint32_t)i};
}

struct lock_region locks_find_region(struct locks *locks, struct tracee *tracee, uint64_t address)
{
	struct lock_region region = {0};
	struct maps maps = {0};
	const struct mapping *mapping =
	        maps_read(tracee_tid(tracee), &maps, NULL) ? maps_find(&maps, address) : NULL;

	if (mapping && mapping->shared)
		region = share(locks, tracee_pid(tracee), mapping);
	else if (mapping)
		region = (struct lock_region){.start = mapping->start, .end = mapping->end};
	maps_free(&maps);
	return region;
}

void locks_learn_region(struct locks *locks, struct tracee *tracee, uint64_t address)
{
	struct lock_thread *thread = locks_thread_of(locks, tracee);
	struct lock_region region = locks_find_region(locks, tracee, address);

	if (!thread || !region.end)
		return;
	struct lock_region *regions = thread->regions[region.space != 0];

	memmove(regions + 1, regions, (LOCK_REGIONS_KEPT - 1) * sizeof(*regions));
	regions[0] = region;
}

pid_t locks_pid_of(struct locks *locks, const struct lock *lock)
{
	uint32_t space = lock->key.narrow, index = space & ~LOCK_SHARED_SPACE;

	if (space == index)
		return (pid_t)space;
	pthread_mutex_lock(&locks->mutex);
	pid_t pid = index < locks->spaces.count ? locks->spaces.items[index].pid : 0;

	pthread_mutex_unlock(&locks->mutex);
	return pid;
}
