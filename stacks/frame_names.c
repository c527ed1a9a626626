#include "stacks/frame_names.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"
#include "symbols/demangle.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/image.h"
#include "tracer/proc/layout.h"

char *frame_name_in_image(struct image *img, uint64_t addr)
{
	const struct code_range *range = image_range_at(img, addr);

	if (range && range->owner)
		range = image_range_at(img, range->owner);
	if (!range)
		return mem_printf("%s+0x%" PRIx64, image_name(img), addr);
	if (range->is_plt)
		return mem_printf("%s:[plt]", image_name(img));
	if (range->symbol)
		return demangle(range->symbol->name);
	return mem_printf("%s:0x%" PRIx64, image_name(img), range->addr);
}

char *frame_name(const struct layout *layout, pid_t pid, uint64_t addr)
{
	const struct layout_object *object = layout_find(layout, addr);

	if (object && object->image)
		return frame_name_in_image(object->image, addr - object->bias);
	char *name = frame_name_in_perf_map(pid, addr);

	return name ? name : mem_strdup("[unknown]");
}

void frame_source_in_image(struct image *img, uint64_t addr, const char *name, report_frames *out)
{
	struct source_line line;

	if (debug_line_at(img, addr, &line))
		vec_push(out, (struct report_frame){.name = frame_text_share(name),
		                                    .file = frame_text_make(line.file),
		                                    .line = line.line});
}
