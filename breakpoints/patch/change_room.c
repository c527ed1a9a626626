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

static bool add_pool(struct probes *probes, struct injection *injection,
                     const struct object *object, uint64_t bytes, struct error *err)
{
	struct reach reach = {object->start, object->end};
	uint64_t size = pools_size_for(bytes);
	struct maps maps = {0};

	if (!injection || !maps_read(injection->tid, &maps, err))
		return false;
	uint64_t gap = pools_find_gap(&maps, reach, size);

	maps_free(&maps);
	probes_record_pool(probes, RECORD_MAYBE_POOL, gap, size);
	int64_t addr = inject(injection, SYS_mmap, gap, size, PROT_READ | PROT_EXEC,
	                      MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX);

	if ((uint64_t)addr != gap)
		probes_record_pool(probes, RECORD_FREE, gap, size);
	if (addr < 0)
		return error_set_errno(err, (int)-addr, "cannot map code in thread %d",
		                       injection->tid);
	if (!pool_reaches((uint64_t)addr, size, reach)) {
		inject(injection, SYS_munmap, (uint64_t)addr, size);
		return error_set(err, "there is no free address within 2 GB of %s",
		                 image_path(object->image));
	}
	vec_push(&probes->pools, (struct pool){.addr = (uint64_t)addr, .size = size});
	probes_record_pool(probes, RECORD_POOL, (uint64_t)addr, size);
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

bool change_allocate(struct probes *probes, injection_source *injection, void *context,
                     struct error *err)
{
	if (probes->is_bare)
		return true;
	vec_foreach (each, &probes->objects) {
		struct object *object = *each;
		struct reach reach = {object->start, object->end};

		vec_foreach (replacement, &object->replacements) {
			while (needs_room(replacement)) {
				replacement->room = pools_allocate(&probes->pools, reach,
				                                   replacement->trampoline, true);
				if (!replacement->room &&
				    (!injection || !add_pool(probes, injection(context, err),
				                             object, bytes_to_place(object), err)))
					return false;
			}
		}
	}
	return true;
}
