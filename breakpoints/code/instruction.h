/* One instruction, as far as moving it and following it require.
 *
 * A port supplies the functions below, and:
 *   LONGEST_INSTRUCTION   in bytes
 *   LONGEST_PLT_ENTRY     in instructions, up to the entry's jump
 *   CODE_ALIGNMENT        to which compilers pad functions and loops
 *   JUMP_REACH            how far the jump to a trampoline can lead
 *   SHORT_JUMP_SIZE       the length of a jump that can only lead nearby */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "agent/site.h"
#include "breakpoints/code/arch_instruction.h"

struct image;

enum instruction_kind {
	INSTRUCTION_PLAIN,         /* goes on to the next */
	INSTRUCTION_RETURN,        /* which may pop `pops` bytes more */
	INSTRUCTION_JUMP,          /* to `target` */
	INSTRUCTION_BRANCH,        /* to `target` if `condition` holds */
	INSTRUCTION_LOOP,          /* a branch that has only a short form */
	INSTRUCTION_CALL,          /* of `target` */
	INSTRUCTION_JUMP_INDIRECT, /* to `operand` */
	INSTRUCTION_CALL_INDIRECT,
	INSTRUCTION_HALT,  /* faults where it stands, and nothing follows */
	INSTRUCTION_FIXED, /* cannot be moved, such as a system call or a trap */
};

struct instruction {
	uint64_t addr;
	uint64_t target; /* of a direct transfer, or of an operand relative to the pc */
	uint8_t size;
	uint8_t kind;            /* enum instruction_kind */
	uint8_t displacement_at; /* where in it an operand's offset from the pc is, or 0 */
	bool is_padding;
	bool is_newer; /* than the decoder, so only its form is known and not what it does */

	/* Of an indirect transfer. One that is relative to the pc has no base, and `target` as its
	 * displacement. */
	struct site_operand operand;

	/* Only the port reads these. */
	uint8_t condition;  /* of a branch or a loop */
	uint8_t operand_at; /* where an indirect transfer's operand is encoded */
	uint16_t pops;
};

/* False if the bytes are no instruction. */
bool instruction_decode(const uint8_t *bytes, size_t available, uint64_t addr,
                        struct instruction *out);

/* The same for the code of an image. Returns the bytes (borrowed), or NULL. */
const uint8_t *instruction_decode_in(struct image *img, uint64_t addr, struct instruction *out);

/* Whether it touches memory through a pointer: not on the stack, in the image or thread-local. */
bool instruction_may_fault(const uint8_t *bytes, size_t size);
