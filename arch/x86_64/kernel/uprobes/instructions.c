#include "kernel/uprobes/plan.h"

enum {
	PREFIX_EVEX = 0x62,
	PREFIX_VEX3 = 0xc4,
	PREFIX_VEX2 = 0xc5,
};

/* The kernel takes a vector instruction's opcode for an ordinary one. So it refuses some, and
 * emulates others as the branches that they look like. */
bool uprobe_fits(const uint8_t *bytes, size_t size)
{
	return size && *bytes != PREFIX_EVEX && *bytes != PREFIX_VEX3 && *bytes != PREFIX_VEX2;
}
