/* Locks with no functions to probe get probes around their futex calls. */
#include "analyses/locks/private.h"

#include <string.h>

#include "analyses/locks/functions.h"
#include "analyses/locks/futex_sites.h"
#include "stacks/stacks.h"
#include "symbols/image.h"
#include "tracer/proc/layout.h"

/* A C library makes all its system calls that can be cancelled in one place, which gets no probe.
 * The lock functions that go through it have their own probes, and one there would slow every read
 * and write. */
static bool serves_cancellation(struct image *img, const struct futex_site *site)
{
	const struct code_range *range = image_range_at(img, site->code);
	const char *name = range && range->symbol ? range->symbol->name : NULL;

	if (lock_functions_may_be_in(image_path(img)))
		return !name || strcmp(name, "syscall") != 0;
	return !range || (name && (strstr(name, "syscall_c") || strstr(name, "__cp_")));
}

static void want_site(struct choice *choice, const struct futex_site *site)
{
	union lock_probe before = {.kind = LOCK_FUTEX,
	                           .action = site->only_wakes ? ACTION_RELEASE : ACTION_ACQUIRE};
	union lock_probe after = {.kind = LOCK_FUTEX, .action = ACTION_END_WAIT};

	before.sees_waits = after.sees_waits = !site->only_wakes && !site->is_fallback;
	choice_want(choice, &(struct want){.addr = site->before,
	                                   .consumer = {CONSUMER_LOCKS, ON_INSTRUCTION, before.id},
	                                   .fires_after = true,
	                                   .partner = site->only_wakes ? 0 : site->after,
	                                   .code_start = site->code});
	if (!site->only_wakes)
		choice_want(choice,
		            &(struct want){.addr = site->after,
		                           .consumer = {CONSUMER_LOCKS, ON_INSTRUCTION, after.id},
		                           .code_start = site->code});
}

size_t locks_choose_futexes(struct locks *locks, struct choice *choice,
                            const struct map *lock_functions)
{
	struct image *img = choice_image(choice);
	futex_site_vec sites = {0};
	size_t count = 0;

	futex_sites_find(img, &sites);
	vec_foreach (site, &sites) {
		if (map_get(lock_functions, site->code) ||
		    (site->is_general && lock_functions->count && serves_cancellation(img, site)))
			continue;
		if (site->before)
			want_site(choice, site);
		if (site->only_wakes)
			continue;
		count += site->before != 0;
		pthread_mutex_lock(&locks->mutex);
		locks->misses_futexes |= !site->before && !site->is_fallback;
		map_put(&locks->futex_ends, stack_function_key(img, site->after), locks);
		pthread_mutex_unlock(&locks->mutex);
	}
	vec_free(&sites);
	return count;
}

bool locks_sees_futex_end(struct locks *locks, struct tracee *tracee, uint64_t addr)
{
	const struct layout_object *object = layout_find(tracee_layout(tracee), addr);
	uint8_t in_file[2], in_memory[sizeof(in_file)];

	if (!object || !object->image)
		return false;
	pthread_mutex_lock(&locks->mutex);
	bool is_wanted =
	        map_get(&locks->futex_ends, stack_function_key(object->image, addr - object->bias));

	pthread_mutex_unlock(&locks->mutex);
	return is_wanted &&
	       image_read(object->image, addr - object->bias, in_file, sizeof(in_file)) &&
	       tracee_read(tracee, addr, in_memory, sizeof(in_memory)) == sizeof(in_memory) &&
	       memcmp(in_file, in_memory, sizeof(in_file)) != 0;
}
