/* What a trampoline tells the agent about the place that it serves. Freestanding.
 * Sites live in the target's read-only tables, never change, and last as long as the agent. */
#pragma once
#include <stdint.h>

#include "agent/registers.h"

enum site_kind {
	SITE_ENTRY,       /* a function's first byte, reached from outside it */
	SITE_RETURN,      /* a return instruction */
	SITE_TAIL,        /* a jump that may hand the call to another function */
	SITE_INSTRUCTION, /* any other place */
};

enum site_flag {
	SITE_GENERAL = 1 << 0,   /* needs more than plain timing */
	SITE_FRAME = 1 << 1,     /* an entry that opens a frame */
	SITE_ARGUMENTS = 1 << 2, /* an entry that saves the arguments, for slow calls */
	SITE_GOROUTINE = 1 << 3, /* on a stack that moves: frames are keyed by goroutine */
	SITE_FRAGMENT = 1 << 4,  /* in a split-off part, which ends the frame of any function */
	SITE_INDIRECT = 1 << 5,  /* a tail jump whose target is `operand` */
	SITE_LOCKS = 1 << 6,     /* a jump that serves only the lock analysis, and opens no frame */
	SITE_HANDLER = 1 << 7,   /* the start of a signal handler that must never see a pad */
};

enum consumer_moment {
	ON_ENTRY,
	ON_RETURN,
	ON_INSTRUCTION
};

struct consumer {
	uint16_t kind;   /* enum consumer_kind */
	uint16_t moment; /* enum consumer_moment */
	uint32_t id;     /* the analysis's own */
};

/* displacement + base + (index << shift), then read from memory if `load` is set. */
enum {
	NO_REGISTER = 0xff
};
struct site_operand {
	uint64_t displacement;
	uint8_t base, index, shift, load;
};

static inline uint64_t site_operand_sum(const struct site_operand *operand,
                                        const struct registers *regs)
{
	return operand->displacement +
	       (operand->base == NO_REGISTER ? 0 : regs->value[operand->base]) +
	       (operand->index == NO_REGISTER ? 0 : regs->value[operand->index] << operand->shift);
}

struct site {
	uint8_t kind, flags;
	uint16_t consumer_count;
	uint32_t function; /* the id that times it, or 0 */
	uint64_t start;    /* of the code range that the site is in */
	uint64_t address;
	uint64_t end;
	struct site_operand operand; /* of a tail jump */
	struct consumer consumers[];
};

/* Whether it times a function, and does nothing else. */
static inline int site_is_plain_entry(const struct site *site)
{
	return site->kind == SITE_ENTRY && site->flags == SITE_FRAME && site->function &&
	       !site->consumer_count;
}
