#include "stacks/frame_names.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"
#include "stacks/perf_map.h"
#include "symbols/demangle.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/image.h"
#include "symbols/lookup/go_lines.h"
#include "tracer/proc/layout.h"

static char *name_in_image(struct image *img, uint64_t addr, char *(*spell)(const char *raw))
{
	const struct code_range *range = image_range_at(img, addr);

	if (range && range->owner)
		range = image_range_at(img, range->owner);
	if (!range)
		return mem_printf("%s+0x%" PRIx64, image_name(img), addr);
	if (range->is_plt)
		return mem_printf("%s:[plt]", image_name(img));
	if (range->symbol)
		return spell(range->symbol->name);
	return mem_printf("%s:0x%" PRIx64, image_name(img), range->addr);
}

char *frame_name_in_image(struct image *img, uint64_t addr)
{
	return name_in_image(img, addr, demangle);
}

char *frame_source_name_in_image(struct image *img, uint64_t addr)
{
	return name_in_image(img, addr, demangle_function);
}

char *frame_name(const struct layout *layout, pid_t pid, uint64_t addr)
{
	const struct layout_object *object = layout_find(layout, addr);

	if (object && object->image)
		return frame_name_in_image(object->image, addr - object->bias);
	char *name = perf_map_name(pid, addr, PERF_MAP_NO_MARK);

	return name ? name : mem_strdup("[unknown]");
}

source_frames frame_source_in_image(struct image *img, uint64_t addr, bool *is_go)
{
	source_frames frames = go_frames_at(img, addr);

	*is_go = frames.count;
	return *is_go ? frames : debug_frames_at(img, addr);
}
