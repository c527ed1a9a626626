/* The lock functions of the C libraries, and the program's own. */
#include "daemon/locks/private.h"

#include <string.h>

#include "daemon/locks/functions.h"
#include "daemon/stacks.h"
#include "symbols/image.h"
#include "symbols/pattern.h"

struct chooser {
	struct locks *locks;
	struct choice *choice;
	struct image *image;
	struct map wanted; /* by address: an alias is probed once, under its first name */
	union lock_probe probe;
};

static void remember(const struct chooser *chooser, uint64_t addr)
{
	struct locks *locks = chooser->locks;
	uint64_t key = stack_function_key(chooser->image, addr);

	pthread_mutex_lock(&locks->mutex);
	map_put(&locks->functions, key, (void *)(uintptr_t)chooser->probe.id);
	pthread_mutex_unlock(&locks->mutex);
}

/* An acquisition that is not seen is only missing, but a release that is not seen would leave its
 * lock held for ever. So the functions that release may have an int3 that nobody asked for. */
static void want(struct chooser *chooser, uint64_t addr, union lock_probe probe, bool is_named)
{
	struct want entry = {.addr = addr, .consumer = {CONSUMER_LOCKS, ON_ENTRY, probe.id}};
	struct want exit = {.addr = addr,
	                    .consumer = {CONSUMER_LOCKS, ON_RETURN, probe.id},
	                    .spreads = probe.kind != LOCK_CUSTOM};

	if (map_get(&chooser->wanted, addr))
		return;
	map_put(&chooser->wanted, addr, chooser);
	entry.may_trap = exit.may_trap = is_named || probe.action != ACTION_ACQUIRE;
	entry.all_or_none = exit.all_or_none = true;
	choice_want(chooser->choice, &entry);
	if (probe.action == ACTION_ACQUIRE || probe.action == ACTION_WAIT_FOR_CONDITION)
		choice_want(chooser->choice, &exit);
	chooser->probe = probe;
	remember(chooser, addr);
}

static void choose_custom(struct chooser *chooser, struct custom_function *function)
{
	match_vec matches = {0};

	pattern_match(function->pattern, chooser->image, &matches);
	vec_foreach (match, &matches) {
		uint64_t addr = match->is_ifunc ? choice_resolve(chooser->choice, match->addr)
		                                : match->addr;

		if (addr)
			want(chooser, addr,
			     (union lock_probe){.kind = LOCK_CUSTOM,
			                        .action = function->action,
			                        .results = RESULTS_NONE},
			     match->is_exact);
	}
	pthread_mutex_lock(&chooser->locks->mutex);
	function->matched |= matches.count > 0;
	pthread_mutex_unlock(&chooser->locks->mutex);
	matches_free(&matches);
}

/* A thread that waits already may be in what a lock function jumped to. */
static void remember_tail_callee(void *context, uint64_t addr)
{
	struct chooser *chooser = context;
	const struct code_range *range = addr ? image_range_at(chooser->image, addr) : NULL;

	if (range && !range->is_plt && !range->owner && !map_get(&chooser->wanted, range->addr))
		remember(chooser, range->addr);
}

static void choose_library(struct chooser *chooser)
{
	lock_function_vec found = {0};

	lock_functions_find(chooser->image, &found);
	vec_foreach (function, &found)
		want(chooser, function->addr, function->probe, false);
	vec_foreach (function, &found) {
		chooser->probe = function->probe;
		if (function->probe.action == ACTION_ACQUIRE)
			locks_each_tail_call(chooser->image, function->addr, remember_tail_callee,
			                     chooser);
	}
	vec_free(&found);
}

void locks_choose(void *context, struct choice *choice)
{
	struct locks *locks = context;
	struct chooser chooser = {.locks = locks, .choice = choice};
	const char *path = choice_path(choice);
	uint64_t start;

	if ((choice_is_program(choice) || lock_functions_may_be_in(path)) &&
	    (chooser.image = choice_image(choice))) {
		choose_library(&chooser);
		/* Reads the unwind tables now, and not while a thread waits with a lock. */
		image_frame_entry_at(chooser.image, 0, &start);
	}
	vec_foreach (function, &locks->custom)
		if (pattern_wants_object(function->pattern, path) &&
		    (chooser.image = choice_image(choice)))
			choose_custom(&chooser, function);
	pthread_mutex_lock(&locks->mutex);
	locks->probed += chooser.wanted.count;
	pthread_mutex_unlock(&locks->mutex);
	map_free(&chooser.wanted);
}

union lock_probe locks_probe_at(struct locks *locks, const struct layout *layout, uint64_t addr)
{
	union lock_probe probe = {0};
	uint64_t function;
	const struct image *img = stack_function_at(layout, addr, &function);

	pthread_mutex_lock(&locks->mutex);
	if (img)
		probe.id = (uintptr_t)map_get(&locks->functions, stack_function_key(img, function));
	pthread_mutex_unlock(&locks->mutex);
	return probe;
}
