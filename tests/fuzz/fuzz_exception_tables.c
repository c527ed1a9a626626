/* Reads the input as .eh_frame, as its header, and as a table of call sites. */
#include "symbols/eh_frame.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over(data, size, 0x1000);
	frame_entry_vec frames = {0};
	address_vec pads = {0};

	eh_frame_locate(input);
	eh_frame_parse(input, &frames);
	eh_frame_landing_pads(input, 0x2000, &pads);
	vec_foreach (frame, &frames)
		if (!frame->size || frame->entry_addr - input.addr >= size)
			abort();
	if (pads.count > size)
		abort();
	vec_free(&frames);
	vec_free(&pads);
	return 0;
}
