/* The lock functions of the C libraries, and the program's own. */
#include "analyses/locks/private.h"

#include <string.h>

#include "analyses/locks/functions.h"
#include "analyses/locks/futex_sites.h"
#include "analyses/locks/go.h"
#include "analyses/locks/java.h"
#include "base/strings.h"
#include "stacks/frame_names.h"
#include "stacks/runtimes/go/goroutines.h"
#include "stacks/stacks.h"
#include "symbols/image.h"
#include "symbols/lookup/pattern.h"

enum {
	LARGE_CODE_SIZE = 16 << 20
};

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
	if (!map_get(&locks->functions, key))
		vec_push(&locks->function_list,
		         (struct listed_function){locks_image_key(chooser->image), addr,
		                                  chooser->probe.id});
	map_put(&locks->functions, key, (void *)(uintptr_t)chooser->probe.id);
	pthread_mutex_unlock(&locks->mutex);
}

/* An acquisition that is not seen is only missing, but a release that is not seen would leave its
 * lock held for ever. So a release may get a trap even if the user did not name its function. */
static void want(struct chooser *chooser, uint64_t addr, union lock_probe probe, bool is_named)
{
	struct want entry = {.addr = addr, .consumer = {CONSUMER_LOCKS, ON_ENTRY, probe.id}};
	struct want exit = {.addr = addr,
	                    .consumer = {CONSUMER_LOCKS, ON_RETURN, probe.id},
	                    .at_tail_callee_returns =
	                            probe.kind != LOCK_CUSTOM && probe.kind != LOCK_GO};

	if (map_get(&chooser->wanted, addr))
		return;
	map_put(&chooser->wanted, addr, chooser);
	entry.may_trap = exit.may_trap =
	        is_named || (probe.action != ACTION_ACQUIRE && !lock_kind_only_waits(probe.kind));
	entry.all_or_none = exit.all_or_none = true;
	choice_want(chooser->choice, &entry);
	if (probe.action == ACTION_ACQUIRE || probe.action == ACTION_WAIT_FOR_CONDITION)
		choice_want(chooser->choice, &exit);
	chooser->probe = probe;
	remember(chooser, addr);
}

static void note_unplaced(const struct chooser *chooser, uint64_t addr)
{
	struct locks *locks = chooser->locks;
	char *name = frame_name_in_image(chooser->image, addr);

	pthread_mutex_lock(&locks->mutex);
	free(locks->unplaced_lock);
	locks->unplaced_lock = name;
	pthread_mutex_unlock(&locks->mutex);
}

static bool wraps_another(struct image *img, uint64_t addr, const match_vec *matches)
{
	if (image_is_go(img))
		vec_foreach (match, matches)
			if (locks_is_abi_wrapper(img, addr, match->addr))
				return true;
	return false;
}

static void choose_custom(struct chooser *chooser, struct custom_function *function)
{
	match_vec matches = {0};

	pattern_match(function->pattern, chooser->image, &matches);
	/* Every class may have a method called "lock", and a wrong one would spoil the figures. */
	matches_drop_partial(&matches);
	vec_foreach (match, &matches) {
		uint64_t addr = match->is_ifunc ? choice_resolve(chooser->choice, match->addr)
		                                : match->addr;

		union lock_probe probe = {
		        .kind = LOCK_CUSTOM, .action = function->action, .results = RESULTS_NONE};

		if (!addr || (match->is_part && match->copy_of) ||
		    wraps_another(chooser->image, addr, &matches))
			continue;
		if (!locks_find_convention(chooser->image, addr, &probe.convention))
			note_unplaced(chooser, addr);
		want(chooser, addr, probe, match->is_exact);
	}
	pthread_mutex_lock(&chooser->locks->mutex);
	function->matched |= matches.count > 0;
	pthread_mutex_unlock(&chooser->locks->mutex);
	matches_free(&matches);
}

/* A thread that waited before the attach may be in a function that a lock function jumped to. */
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

static void choose_java(struct chooser *chooser)
{
	size_t count, before = chooser->wanted.count;
	const struct symbol *symbols = image_symbols(chooser->image, &count);

	for (size_t i = 0; i < count; i++) {
		union lock_probe probe = locks_java_probe(symbols[i].name);

		if (probe.id)
			want(chooser, symbols[i].addr, probe, false);
	}
	pthread_mutex_lock(&chooser->locks->mutex);
	chooser->locks->has_stripped_java |= chooser->wanted.count == before;
	pthread_mutex_unlock(&chooser->locks->mutex);
}

static void choose_go(struct chooser *chooser)
{
	size_t count = 0;
	bool is_known = go_id_offset(chooser->image);
	const struct symbol *symbols = is_known ? image_symbols(chooser->image, &count) : NULL;

	for (size_t i = 0; i < count; i++) {
		union lock_probe probe = locks_go_probe(symbols[i].name);

		if (probe.id)
			want(chooser, symbols[i].addr, probe, false);
	}
	pthread_mutex_lock(&chooser->locks->mutex);
	chooser->locks->has_go = true;
	chooser->locks->has_unknown_go |= !is_known;
	pthread_mutex_unlock(&chooser->locks->mutex);
}

/* Whether to read an image's symbols, which help to tell lock waits from idle ones. A very large
 * library holds the futex call's number somewhere by chance, and its symbols take long to read. Its
 * waits are seen without them. */
static bool has_telling_names(const struct image *img, enum futex_use use)
{
	uint64_t start, end;

	image_code_bounds(img, &start, &end);
	return use == FUTEX_BY_INSTRUCTION ||
	       (use == FUTEX_THROUGH_LIBRARY && end - start < LARGE_CODE_SIZE);
}

/* Returns how many futex calls it has asked for. */
static size_t choose_known_locks(struct chooser *chooser)
{
	const char *name = image_name(chooser->image);
	bool is_java = strcmp(name, "libjvm.so") == 0;
	bool may_have_functions = choice_is_program(chooser->choice) ||
	                          lock_functions_may_be_in(choice_path(chooser->choice));
	enum futex_use use =
	        may_have_functions ? FUTEX_BY_INSTRUCTION : futex_sites_guess_use(chooser->image);
	uint64_t start;

	if (!has_telling_names(chooser->image, use) && !is_java && !starts_with(name, "libpython"))
		return 0;
	/* Reads the names and unwind tables now, and not while a thread waits with a lock. */
	locks_index_names(chooser->locks, chooser->image);
	image_frame_entry_at(chooser->image, 0, &start);
	if (may_have_functions)
		choose_library(chooser);
	if (is_java)
		choose_java(chooser);
	return use == FUTEX_BY_INSTRUCTION
	               ? locks_choose_futexes(chooser->locks, chooser->choice, &chooser->wanted)
	               : 0;
}

void locks_choose(void *context, struct choice *choice)
{
	struct locks *locks = context;
	struct chooser chooser = {.locks = locks, .choice = choice, .image = choice_image(choice)};

	if (!chooser.image)
		return;
	size_t futexes = choose_known_locks(&chooser);

	vec_foreach (function, &locks->custom)
		if (pattern_wants_object(function->pattern, choice_path(choice)))
			choose_custom(&chooser, function);
	if (image_is_go(chooser.image))
		choose_go(&chooser);
	pthread_mutex_lock(&locks->mutex);
	locks->probed += chooser.wanted.count + futexes;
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
