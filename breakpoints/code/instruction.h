/* One instruction, as far as moving it and following it require.
 *
 * A port supplies the functions below, LONGEST_INSTRUCTION, and JUMP_SIZE: the length of the jump
 * that leads to a trampoline. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "agent/site.h"
#include "breakpoints/code/arch_instruction.h"

struct image;

enum instruction_kind {
	INSTRUCTION_PLAIN,         /* goes on to the next */
	INSTRUCTION_RETURN,        /* a near one, which may pop `pops` bytes more */
	INSTRUCTION_JUMP,          /* to `target` */
	INSTRUCTION_BRANCH,        /* to `target` if `condition` holds */
	INSTRUCTION_LOOP,          /* jrcxz and the loops, which have only a short form */
	INSTRUCTION_CALL,          /* of `target` */
	INSTRUCTION_JUMP_INDIRECT, /* to `operand` */
	INSTRUCTION_CALL_INDIRECT,
	INSTRUCTION_HALT,  /* ud2 and hlt: they fault where they stand, and nothing follows */
	INSTRUCTION_FIXED, /* cannot be moved: system calls, interrupts, xbegin, far transfers */
};

struct instruction {
	uint64_t addr;
	uint64_t target;         /* of a direct transfer, or of an operand relative to rip */
	uint8_t size, kind;      /* enum instruction_kind */
	uint8_t condition;       /* a branch's low four opcode bits; a loop's opcode */
	uint8_t displacement_at; /* where the 32 bits relative to rip are, or 0 */
	uint8_t modrm_at;        /* of an indirect transfer */
	bool is_padding;         /* a nop of any length, or int3 */
	bool is_newer;           /* than the decoder: only its form is known, not what it does */
	uint16_t pops;
	struct site_operand
	        operand; /* relative to rip, it has no base and `target` as displacement */
};

/* False if the bytes are no instruction. */
bool instruction_decode(const uint8_t *bytes, size_t available, uint64_t addr,
                        struct instruction *out);

/* The same for the code of an image. Returns the bytes (borrowed), or NULL. */
const uint8_t *instruction_decode_in(struct image *img, uint64_t addr, struct instruction *out);

/* Whether it touches memory through a pointer: not on the stack, in the image or thread-local. */
bool instruction_may_fault(const uint8_t *bytes, size_t size);
