/* What a trampoline tells the agent about the place that it serves. Freestanding.
 * Sites live in the target's read-only tables, never change, and last as long as the agent. */
#pragma once
#include <stdint.h>

#include "agent/arena.h"
#include "agent/consumers/list.h"
#include "agent/registers.h"
#include "stats/python_probe.h"

enum site_kind {
	SITE_ENTRY,       /* a function's first byte, reached from outside it */
	SITE_RETURN,      /* a return instruction */
	SITE_TAIL,        /* a jump that may hand the call to another function */
	SITE_INSTRUCTION, /* any other place that a consumer is told of */

	/* In the order of enum region_action: see agent/regions.h. */
	SITE_REGION_COUNT,
	SITE_REGION_ENTER,
	SITE_REGION_LEAVE,
	SITE_REGION_ABANDON,
	SITE_REGION_HAND_OVER,
};

enum site_flag {
	SITE_GENERAL = 1 << 0,   /* needs more than plain timing: see agent/general.c */
	SITE_FRAME = 1 << 1,     /* an entry that opens a frame */
	SITE_ARGUMENTS = 1 << 2, /* an entry that saves the arguments, for slow calls */
	SITE_GOROUTINE = 1 << 3, /* on a stack that moves: frames are keyed by goroutine */
	SITE_FRAGMENT = 1 << 4, /* an exit of a split-off part, which may end any function's call */
	SITE_INDIRECT = 1 << 5, /* a tail jump whose target is `operand` */
	SITE_FRAMELESS = 1 << 6, /* a jump that opens no frame, for one FRAMELESS instance alone */
	SITE_HANDLER = 1 << 7,   /* the start of Go's signal handler: see agent_mend_context */
	SITE_PART = 1 << 8,   /* the entry or a return of a function's part: see symbols/parts.h */
	SITE_PYTHON = 1 << 9, /* the entry of CPython's loop: see stats/python_probe.h */
	SITE_TWIN = 1 << 10,  /* an entry that no hook leads to: see `twin` */
	SITE_CALL_HOOK = 1 << 15, /* a jump beside a system call: see agent/system_calls.h */
};

#define AS_KIND(KIND, name) CONSUMER_##KIND,
enum consumer_kind {
	CONSUMER_ENGINE, /* the engine's own probes */
	CONSUMER_TIMING, /* has no code of its own, since the agent itself times calls */
	CONSUMER_LIST(AS_KIND, AS_KIND)
};

static inline int consumer_is_listed(enum consumer_kind kind)
{
	return kind > CONSUMER_TIMING;
}

#define AS_NOTHING(KIND, name)
#define AS_COMPARISON(KIND, name) || kind == CONSUMER_##KIND
static inline int consumer_can_be_frameless(enum consumer_kind kind)
{
	return 0 CONSUMER_LIST(AS_NOTHING, AS_COMPARISON);
}

enum consumer_moment {
	ON_ENTRY,
	ON_RETURN,
	ON_INSTRUCTION,

	/* No want has these two. The consumer's id is then the call's number. */
	ON_SYSTEM_CALL,
	ON_SYSTEM_RETURN,
};

struct consumer {
	uint16_t kind;   /* enum consumer_kind */
	uint16_t moment; /* enum consumer_moment */
	uint32_t id;     /* means something only to the analysis */
};

/* An analysis as its consumer sees it. A site leads to the very instance that asked for it, so a
 * site that fires after that was closed never meets another one's constants. */
struct instance {
	uint32_t id;
	uint32_t root;        /* an offset in the arena, or 0 */
	uint64_t constants[]; /* the bytes that the analysis gave the engine */
};

struct site_consumer {
	struct consumer wanted;
	uint32_t instance; /* the offset of its struct instance from the agent; 0 for the engine */
};

enum {
	NO_REGISTER = 0xff
};

/* A jump's target: displacement + base + (index << shift), read from memory if `load` is set. */
struct __attribute__((packed, aligned(4))) site_operand {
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

/* Code of the function that a part was split off. */
struct __attribute__((packed, aligned(2))) site_head {
	int32_t offset; /* from the part's entry */
	uint16_t size;
};

enum {
	SITE_HEADS = 2
};

struct site {
	uint16_t kind, flags;
	uint32_t function; /* the id that times it plus its lane, or 0 */
	uint64_t start;    /* of the code range that the site is in */
	uint64_t address;
	union {
		uint64_t end;
		uint64_t tag; /* of a region */
		/* An entry that several instances time has a site for each. This is the offset of
		 * the next, or 0. Their frames form one chain, as after a tail call. */
		uint64_t twin;
	};
	union {
		struct site_operand
		        operand; /* a tail jump's target, or the base of a region's frame */
		struct site_head heads[SITE_HEADS]; /* of a part's entry */
	};
	uint32_t consumer_count;
	struct site_consumer consumers[];
};

static inline uint64_t site_size(const struct site *site)
{
	return sizeof(*site) + site->consumer_count * sizeof(site->consumers[0]) +
	       (site->flags & SITE_PYTHON ? sizeof(struct python_probe) : 0);
}

static inline int site_is_region(const struct site *site)
{
	return site->kind >= SITE_REGION_COUNT;
}

/* Whether it times a function in the first lane, and does nothing else. */
static inline int site_is_plain_entry(const struct site *site)
{
	return site->kind == SITE_ENTRY && site->flags == SITE_FRAME && site->function &&
	       site->function < FUNCTION_LIMIT && !site->consumer_count && !site->twin;
}
