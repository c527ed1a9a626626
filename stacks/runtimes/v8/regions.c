#include "stacks/runtimes/v8/regions.h"

#include "base/clock.h"
#include "stacks/stacks.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/maps.h"

static uint64_t original_of(const struct mapping *mapping, const struct layout_object *v8)
{
	size_t count;
	const struct segment *segment = image_segments(v8->image, &count);

	if (mapping->inode != v8->inode || mapping->device != v8->device)
		return 0;
	for (; count--; segment++) {
		uint64_t offset = mapping->offset - segment->file_offset;

		if (segment->executable && offset < segment->file_size)
			return v8->bias + segment->addr + offset;
	}
	return 0;
}

bool v8_regions_refresh(struct v8_regions *regions, const struct stack_copy *copy,
                        const struct layout_object *v8, uint64_t age_ns)
{
	uint64_t now_ns = clock_now_ns();
	struct maps maps = {0};

	if (regions->read_ns && now_ns - regions->read_ns < age_ns)
		return false;
	regions->read_ns = now_ns;
	bool is_read = maps_read(copy->pid, &maps, NULL) && maps.list.count;

	if (is_read)
		regions->list.count = 0;
	vec_foreach (mapping, &maps.list)
		if (is_read && mapping->executable && !layout_find(copy->layout, mapping->start))
			vec_push(&regions->list,
			         (struct v8_region){mapping->start, mapping->end, !mapping->inode,
			                            original_of(mapping, v8)});
	maps_free(&maps);
	return is_read;
}

const struct v8_region *v8_region_at(const struct v8_regions *regions, uint64_t addr)
{
	const struct v8_region *region = vec_floor(&regions->list, start, addr);

	return region && addr < region->end ? region : NULL;
}
