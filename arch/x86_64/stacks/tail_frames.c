#include "stacks/tail_frames.h"

#include "breakpoints/code/instruction.h"
#include "symbols/image.h"
#include "tracer/proc/layout.h"

enum {
	CALL_SIZE = 5
};

uint64_t stack_callee_before(const struct layout *layout, uint64_t return_address)
{
	const struct layout_object *object = layout_find(layout, return_address - CALL_SIZE);
	uint8_t bytes[CALL_SIZE];
	struct instruction call;

	if (!object || !object->image)
		return 0;
	uint64_t addr = return_address - CALL_SIZE - object->bias;

	if (!image_read(object->image, addr, bytes, sizeof(bytes)) ||
	    !instruction_decode(bytes, sizeof(bytes), addr, &call) ||
	    call.kind != INSTRUCTION_CALL || call.size != CALL_SIZE)
		return 0;
	const struct code_range *range = image_range_at(object->image, call.target);

	return range && range->addr == call.target && !range->is_plt ? call.target + object->bias
	                                                             : 0;
}
