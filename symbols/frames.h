/* Questions about one instruction, for an image's unwind tables. Any thread may ask. */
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

/* Where a frame keeps a register of its caller's. */
struct saved_place {
	enum {
		SAVED_UNCHANGED,
		SAVED_NOWHERE,
		SAVED_BY_BASE,   /* at the offset from the frame's base */
		SAVED_BY_ITSELF, /* at the offset from that register's own value */
		SAVED_OTHERWISE,
	} kind;
	int64_t offset;
};

/* What holds from one instruction up to `end`. */
struct frame_row {
	uint64_t end;
	bool has_base, is_signal;
	struct frame_base base;
	struct saved_place return_address, other;
};

/* `other` is a register, by DWARF's number. False if .eh_frame does not describe addr. */
bool image_frame_row(struct image *img, uint64_t addr, unsigned other, struct frame_row *out);

/* Where an exception from the call at addr lands in the same function, or 0. */
uint64_t image_landing_pad_for(struct image *img, uint64_t addr);
