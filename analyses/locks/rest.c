/* Taking the lock probes out of a trace that goes on, and forgetting their accounts, which would be
 * wrong after a gap. */
#include "analyses/locks/private.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"

static void forget_thread(void *context, struct tracee *tracee)
{
	struct arena_thread *block = tracee_block(tracee);

	if (block)
		thread_set_root(block, ((struct locks *)context)->instance, 0);
}

/* Writing the zeros would make all the pages real, where this frees them. */
static void wipe(char *start, size_t size)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE), head = -(uintptr_t)start % page;
	size_t middle = (size - head) / page * page;

	if (madvise(start + head, middle, MADV_REMOVE) < 0)
		memset(start + head, 0, middle);
	memset(start, 0, head);
	memset(start + head + middle, 0, size - head - middle);
}

void locks_rest(void *self)
{
	struct locks *locks = self;
	struct error err;

	locks->is_resting = true;
	if (!engine_arm(locks->engine, &err))
		host_warn(locks->host, "cannot remove the lock probes: %s", err.message);
	engine_visit(locks->engine, 0, false, forget_thread, locks);
	wipe((char *)locks->tables, sizeof(*locks->tables));
	pthread_mutex_lock(&locks->mutex);
	locks_free_stacks(locks);
	vec_free(&locks->spaces);
	locks->fruitless_questions = 0;
	pthread_mutex_unlock(&locks->mutex);
	locks_free_deadlocks(locks);
	vec_free(&locks->episodes);
	memset(locks->episodes_read, 0, sizeof(locks->episodes_read));
	locks->shortest_episode_ns = locks->unfinished_episodes = 0;
}

bool locks_wake(void *self, struct error *err)
{
	(void)err;
	((struct locks *)self)->is_resting = false;
	return true;
}
