#include "engine/concerns/outside_writes.h"

#include <sys/syscall.h>

#include "base/clock.h"
#include "breakpoints/patch/rewritten.h"
#include "engine/concerns/hooked_calls.h"
#include "symbols/image.h"
#include "tracer/own_filter.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/maps.h"

#define PATROL_EVERY_NS NS_PER_S
#define LONGEST_REST_NS (15 * NS_PER_S) /* however costly the last turn was */
#define BRIEF_LIFE_NS (100 * NS_PER_MS) /* a check would cost such a child as much as its fork */

enum {
	PATROL_SHARE = 1000, /* it aims to take this part of a processor */
};

/* An object that was just unloaded is still listed, and something else may lie in its place. And
 * code that the process has made writable cannot run again without a call that is seen. */
static bool can_still_run(const struct space *space, pid_t tid, uint64_t addr)
{
	const struct layout_object *loaded = layout_find(space->layout, addr);
	struct maps maps = {0};

	maps_read(tid, &maps, NULL);
	const struct mapping *mapping = maps_find(&maps, addr);
	bool can = loaded && mapping && mapping->executable &&
	           (mapping->inode == loaded->inode || space->calls.are_hooked);

	maps_free(&maps);
	return can;
}

static bool has_changed(const struct space *space, const struct object *object, pid_t tid)
{
	uint64_t addr, end;

	if (!object->image)
		return false;
	if (!image_is_modified(object->image, own_filter_tolerates(SYS_statx))) {
		addr = rewritten_find(&space->patch_set, object, tid);
		return addr && can_still_run(space, tid, addr);
	}
	image_code_bounds(object->image, &addr, &end);
	return can_still_run(space, tid, object->bias + addr);
}

static void check(struct space *space, const struct tracee *thread)
{
	struct space_calls *calls = &space->calls;
	pid_t pid = thread->process->pid;

	calls->is_unchecked = calls->are_hooked;
	if (calls->obstacle || !space->layout || space->is_released)
		return;
	vec_foreach (object, &space->patch_set.objects) {
		if (!has_changed(space, *object, thread->tid))
			continue;
		hooked_calls_suspend(space);
		calls->obstacle = "its code was changed from outside";
		calls->is_unchecked = false;
		calls->was_told = true;
		engine_warn(space->engine, pid,
		            "%.200s was changed from outside while process %d ran it, so system "
		            "calls of the new code may have been missed; from here on the process "
		            "stops at each call, as with -x syscalls=stops",
		            image_name((*object)->image), pid);
		return;
	}
}

void outside_writes_check(struct space *space)
{
	const struct tracee *thread = space->calls.is_unchecked ? space_any_thread(space) : NULL;

	if (thread)
		check(space, thread);
}

void outside_writes_check_last(struct tracee *tracee)
{
	struct space *space = space_of(tracee);

	if (space->calls.is_unchecked && !tracee->process->borrows_space &&
	    clock_now_ns() - space->calls.forked_ns >= BRIEF_LIFE_NS)
		check(space, tracee);
}

void outside_writes_patrol(struct engine *engine)
{
	struct glances *patrol = &engine->patrol;
	uint64_t now_ns = clock_now_ns();

	if (now_ns < patrol->next_ns)
		return;
	uint64_t began_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);

	for (size_t left = engine->spaces.count; left--;) {
		struct space *space = engine->spaces.items[patrol->turn++ % engine->spaces.count];

		if (space->calls.is_unchecked) {
			outside_writes_check(space);
			break;
		}
	}
	uint64_t rest_ns = PATROL_SHARE * (clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);

	rest_ns = MIN_OF(rest_ns, LONGEST_REST_NS);
	patrol->next_ns = now_ns + MAX_OF(rest_ns, PATROL_EVERY_NS);
}
