/* Parsers for the tables that C++ exceptions use: .eh_frame and .gcc_except_table. They work on
 * plain bytes, and stop quietly at the first thing that makes no sense. */
#pragma once
#include <stdint.h>

#include "base/vec.h"
#include "symbols/cursor.h"

/* A frame description entry. */
struct frame_entry {
	uint64_t addr, size; /* of the code that it describes */
	uint64_t entry_addr; /* of the entry itself */
	uint64_t lsda;       /* the address of the code's exception table, or 0 */
};

typedef VEC(struct frame_entry) frame_entry_vec;

/* Appends the entries of an .eh_frame section, in the section's order. */
void eh_frame_parse(struct cursor section, frame_entry_vec *out);

/* The address of .eh_frame according to .eh_frame_hdr, or 0. */
uint64_t eh_frame_locate(struct cursor header);

/* The landing pad of the call at addr, by the same table as below; or 0. */
uint64_t eh_frame_landing_pad_for(struct cursor table, uint64_t start, uint64_t addr);

/* Appends the landing pads in the exception table of the code that starts at `start`. */
void eh_frame_landing_pads(struct cursor table, uint64_t start, address_vec *out);
