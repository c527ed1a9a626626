#include "stacks/stacks.h"

#include "base/map.h"
#include "base/mem.h"
#include "engine/analysis.h"
#include "stacks/frame_names.h"
#include "tracer/proc/layout.h"

enum {
	STACK_COPY_MAX = 128 << 10,
};

bool stack_capture(struct tracee *tracee, struct captured_stack *out)
{
	struct layout *layout = tracee_layout(tracee);
	struct registers registers;

	*out = (struct captured_stack){.pid = tracee_pid(tracee), .tid = tracee_tid(tracee)};
	if (!layout || !tracee_registers(tracee, &registers))
		return false;
	uint8_t *bytes = mem_resize(NULL, STACK_COPY_MAX, 1);
	uint64_t start = registers_sp(&registers) - RED_ZONE_SIZE;
	size_t size = tracee_read(tracee, start, bytes, STACK_COPY_MAX);

	if (!size) {
		start += RED_ZONE_SIZE;
		size = tracee_read(tracee, start, bytes, STACK_COPY_MAX);
	}
	out->layout = layout_retain(layout);
	out->copy = (struct stack_copy){.registers = stack_registers(&registers),
	                                .start = start,
	                                .bytes = mem_resize(bytes, size + 1, 1),
	                                .size = size};
	return true;
}

void stack_capture_free(struct captured_stack *stack)
{
	layout_release(stack->layout);
	free((void *)stack->copy.bytes);
	*stack = (struct captured_stack){0};
}

struct image *stack_function_at(const struct layout *layout, uint64_t addr, uint64_t *function)
{
	const struct layout_object *object = layout_find(layout, addr);
	const struct code_range *range =
	        object && object->image ? image_range_at(object->image, addr - object->bias) : NULL;

	if (!range)
		return NULL;
	*function = range->owner ? range->owner : range->addr;
	return object->image;
}

uint64_t stack_function_key(const struct image *image, uint64_t function)
{
	return map_hash(&function, sizeof(function), (uint64_t)image_serial(image) << 32);
}

void stack_name_frames(const struct layout *layout, pid_t pid, const struct unwind_frame *frames,
                       size_t count, bool lines, report_stack *out)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t site = unwind_frame_site(&frames[i]);

		vec_push(out, (struct report_frame){frame_name(layout, pid, site),
		                                    lines ? frame_location(layout, site) : NULL});
	}
}
