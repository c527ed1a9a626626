/* What is known of an image's code: its units, and how control leaves each. Addresses are link-time
 * values. Each unit is analysed when it is first asked for, and kept. Use a code from one thread at
 * a time. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "agent/site.h"
#include "base/map.h"
#include "base/vec.h"

struct code;
struct image;

enum exit_kind {
	EXIT_RETURN,
	EXIT_JUMP,     /* to `target` in another unit, perhaps conditional; the frame may be gone */
	EXIT_FALL,     /* the unit's last instruction runs on into `target` */
	EXIT_INDIRECT, /* a jump, perhaps conditional, that may leave for `operand`. One to a PLT
	                * entry counts: its operand is the GOT slot. */
	EXIT_PART,     /* a jump to `target` in a part of the same function: one that names it as
	                * owner, the middle of any unit, or any unit when the frame may be in
	                * use. It needs no probe. */
};

struct unit_exit {
	uint64_t addr; /* of the instruction */
	enum exit_kind kind;
	uint64_t target;
	struct site_operand operand;
	bool operand_in_image; /* its displacement is an address, which the load bias moves */
};

/* A code range, or what can be reached from an address that no range covers. Probes are planned
 * a unit at a time. */
struct unit {
	uint64_t addr, size;
	const struct unit_exit *exits; /* the reachable ones, by address */
	size_t exit_count;
	const char *problem; /* static: why it must not be probed at all; else NULL */
	const char *caveat;  /* static: why some of its exits may be missing; else NULL */
	bool has_newer;      /* it has instructions that are newer than the decoder */
	bool on_goroutine;   /* Go code whose goroutine is in a register at the entry and exits */
};

struct code *code_open(struct image *img); /* retains it */
void code_close(struct code *code);        /* accepts NULL */
struct image *code_image(const struct code *code);

/* The probes that planning has found to need a trap. Every process that has the code shares them,
 * so that a function is left out of all or of none. */
struct known_traps {
	struct map sites; /* by the address of an entry, or of any other instruction */
	struct map exits; /* by the address of their unit */
};

struct known_traps *code_known_traps(struct code *code);

/* Makes later plans allow for control arriving at addr from outside, if an instruction starts
 * there. */
void code_add_way_in(struct code *code, uint64_t addr);

/* How many known traps and added ways in there are. The plan of any process can add to them. */
size_t code_revision(const struct code *code);

/* Appends each instruction that calls or jumps to addr. False if control may also come there in
 * another way. It decodes the whole image. */
bool code_find_callers(struct code *code, uint64_t addr, address_vec *out);

/* The unit that holds addr, which lasts as long as the code. NULL outside code. In a PLT,
 * it is the jump through the GOT that addr leads straight to, or else NULL. */
const struct unit *code_unit_at(struct code *code, uint64_t addr);
