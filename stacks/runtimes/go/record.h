/* Go's record of a goroutine, which its source calls g. Private to stacks/runtimes/go. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct image;

/* How it has begun in every version. Assembly and cgo depend on these offsets. */
struct go_record {
	uint64_t stack_low, stack_high;
	uint64_t guards_and_lists[4];
	uint64_t thread; /* Go's record of the thread that runs it, or 0 */
	uint64_t sp, pc; /* where it goes on, unless it is running */
	uint64_t self;   /* the record's own address */
};

/* What differs between versions and programs. */
struct go_layout {
	uint64_t all;       /* the address in the image of the slice of all goroutines */
	uint32_t status_at; /* in the record; the id follows it, a word later */
};

/* A port supplies this. It finds both in the runtime's own code, so that it needs no debug
 * information and no table of versions. False if that code is not as expected. */
bool machine_find_go_layout(struct image *img, struct go_layout *out);

extern const unsigned go_goroutine_register; /* the enum dwarf_register that points to the record */
