/* Where uprobes go to see a function's calls begin and end. No uretprobe is used, since that
 * rewrites return addresses. Use a planner from one thread at a time. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/vec.h"

struct image;
struct uprobe_planner;

/* At each, the stack pointer is as it was at the entry. */
struct uprobe_exit {
	uint64_t addr;
	bool is_shared; /* it is in code that the function jumps to, which others may call too */
	bool is_jump;   /* through a pointer or the PLT, so the call is taken to end there */
};

/* Addresses are link-time values. Free `exits` with vec_free. */
struct uprobe_plan {
	const char *problem; /* static: why it cannot be probed; else NULL */
	uint64_t entry;
	VEC(struct uprobe_exit) exits;
	bool loops_to_entry;  /* so the entry may be reached again within one call */
	bool is_on_goroutine; /* its stack may move, so entries and exits cannot be paired */
};

struct uprobe_planner *uprobe_planner_open(struct image *img);
void uprobe_planner_close(struct uprobe_planner *planner); /* accepts NULL */

struct uprobe_plan uprobe_plan_function(struct uprobe_planner *planner, uint64_t addr);

/* Where an address is in the file, which is how a site names it; 0 if it is not there. */
uint64_t uprobe_file_offset(const struct image *img, uint64_t addr);

/* The port's: whether the kernel can be trusted to run the instruction out of its place. */
bool uprobe_fits(const uint8_t *bytes, size_t size);
