/* Finding room in the target for new trampolines: the first step of a change. */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/error.h"
#include "base/macros.h"
#include "breakpoints/patch/change.h"
#include "breakpoints/plan/trampoline.h"
#include "symbols/image.h"
#include "tracer/inject.h"
#include "tracer/proc/maps.h"

static bool add_pool(struct patch_set *patch_set, struct injection *injection,
                     const struct object *object, uint64_t bytes, struct error *err)
{
	struct reach reach = {object->start, object->end};
	uint64_t size = pools_size_for(bytes);
	struct maps maps = {0};

	if (!injection || !maps_read(injection->tid, &maps, err))
		return false;
	uint64_t gap = pools_find_gap(&maps, reach, size);

	maps_free(&maps);
	patch_set_record_pool(patch_set, RECORD_MAYBE_POOL, gap, size);
	int64_t addr = inject(injection, SYS_mmap, gap, size, PROT_READ | PROT_EXEC,
	                      MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX);

	if ((uint64_t)addr != gap)
		patch_set_record_pool(patch_set, RECORD_FREE, gap, size);
	if (addr < 0)
		return error_set_errno(err, (int)-addr, "cannot map code in thread %d",
		                       injection->tid);
	if (!pool_reaches((uint64_t)addr, size, reach)) {
		inject(injection, SYS_munmap, (uint64_t)addr, size);
		return error_set(err, "there is no free address within 2 GB of %s",
		                 image_path(object->image));
	}
	vec_push(&patch_set->pools, (struct pool){.addr = (uint64_t)addr, .size = size});
	patch_set_record_pool(patch_set, RECORD_POOL, (uint64_t)addr, size);
	return true;
}

static bool needs_room(const struct replacement *replacement)
{
	return replacement->trampoline && replacement->trampoline->windows.count &&
	       !replacement->room;
}

static uint64_t bytes_to_place(const struct object *object)
{
	uint64_t bytes = 0;

	vec_foreach (replacement, &object->replacements)
		if (needs_room(replacement))
			bytes += ALIGN_UP(replacement->trampoline->code.size, POOL_GRAIN);
	return bytes;
}

bool change_allocate(struct patch_set *patch_set, injection_source *injection, void *context,
                     struct error *err)
{
	if (patch_set->is_agentless)
		return true;
	vec_foreach (each, &patch_set->objects) {
		struct object *object = *each;
		struct reach reach = {object->start, object->end};

		vec_foreach (replacement, &object->replacements) {
			while (needs_room(replacement)) {
				replacement->room = pools_allocate(&patch_set->pools, reach,
				                                   replacement->trampoline, true);
				if (!replacement->room &&
				    (!injection || !add_pool(patch_set, injection(context, err),
				                             object, bytes_to_place(object), err)))
					return false;
			}
		}
	}
	return true;
}
