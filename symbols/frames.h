/* Two questions about one instruction, for an image's unwind tables. Any thread may ask. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct image;

/* How to find the stack pointer as it was before the call: add the offset to a register, and
 * perhaps read the word there. */
struct frame_base {
	uint8_t base; /* by DWARF's number */
	bool is_indirect;
	int32_t offset;
};

/* Just before the instruction at addr runs. False if the tables give no such rule. */
bool image_frame_base(struct image *img, uint64_t addr, struct frame_base *out);

/* Where an exception from the call at addr lands in the same function, or 0. */
uint64_t image_landing_pad_for(struct image *img, uint64_t addr);
