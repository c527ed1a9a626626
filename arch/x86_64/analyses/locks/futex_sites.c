/* Follows constants through the registers, from the start of a function down to each `syscall`. */
#include "analyses/locks/futex_sites.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "agent/consumers/locks_futex.h"
#include "arch/x86_64/symbols/decoding.h"
#include "symbols/image.h"

enum {
	GENERAL_REGISTERS = 16,
	NO_NUMBER = GENERAL_REGISTERS,
	SYSCALL_SIZE = 2,
	NEAR_BYTES = 48,  /* from setting eax to the system call */
	FAR_BYTES = 2048, /* from setting another register, ahead of a loop */
	CHUNK_BYTES = 256 << 10,
	PRESERVED_BY_CALLS = 1 << X86_RBX | 1 << X86_RBP | 0xf << X86_R12,
};

struct value {
	enum {
		VALUE_UNKNOWN,
		VALUE_CONSTANT,
		VALUE_ARGUMENT,  /* what a register held at the start of the function */
		VALUE_LOADED,    /* from memory, where unoptimised code keeps its arguments */
		VALUE_INHERITED, /* what the register `number` held where a jump came in */
	} kind;
	uint64_t number;
};

struct candidate {
	struct futex_site site;
	struct value call, operation;
};

/* One function. */
struct scan {
	bool is_described; /* by a symbol or an unwind table, so that it is surely code */
	struct value registers[GENERAL_REGISTERS];
	uint32_t given_futex, given_other; /* the registers that get these constants anywhere */
	VEC(struct candidate) candidates;
};

static const uint8_t *code_of(struct image *img, const struct segment *segment, size_t *size)
{
	*size = 0;
	return segment->executable ? image_bytes(img, segment->addr, size) : NULL;
}

/* Whether the number, in the register at `from`, may be what a `syscall` further on is given. */
static bool may_reach_instruction(const uint8_t *from, const uint8_t *end, bool is_in_place)
{
	const uint8_t *at = from;

	end = MIN_OF(end, from + (is_in_place ? NEAR_BYTES : FAR_BYTES));
	for (; (at = memmem(at, (size_t)(end - at), "\x0f\x05", SYSCALL_SIZE)); at++) {
		for (const uint8_t *move = MAX_OF(from, at - NEAR_BYTES); move + 1 < at; move++)
			is_in_place |= move[0] == 0x89 && (move[1] & 0xc7) == 0xc0; /* to eax */
		if (is_in_place)
			return true;
	}
	return false;
}

static enum futex_use guess_in(const uint8_t *code, size_t size)
{
	const uint32_t number = SYS_futex;
	const uint8_t *at = code + 1, *end = code + size;
	enum futex_use use = FUTEX_UNUSED;

	while (at + 1 < end && (at = memchr(at + 1, SYS_futex, (size_t)(end - at - 1)))) {
		if (end - at < (ptrdiff_t)sizeof(number) ||
		    memcmp(at, &number, sizeof(number)) != 0)
			continue;
		unsigned target = at[-1] & 7;

		/* Either form of a move into a register. */
		if ((at[-1] & 0xf8) != 0xb8 && (at[-2] != 0xc7 || (at[-1] & 0xf8) != 0xc0))
			continue;
		if (may_reach_instruction(at, end, target == X86_RAX) ||
		    (target == X86_RAX && may_reach_instruction(at, end, false))) /* it may be r8 */
			return FUTEX_BY_INSTRUCTION;
		if (target == X86_RDI)
			use = FUTEX_THROUGH_LIBRARY;
	}
	return use;
}

enum futex_use futex_sites_guess_use(struct image *img)
{
	enum futex_use use = FUTEX_UNUSED;
	size_t count;

	for (const struct segment *segment = image_segments(img, &count); count--; segment++)
		for (uint64_t offset = 0; segment->executable && offset < segment->file_size &&
		                          use != FUTEX_BY_INSTRUCTION;
		     offset += CHUNK_BYTES) {
			size_t size = MIN_OF(segment->file_size - offset,
			                     (uint64_t)CHUNK_BYTES + FAR_BYTES);
			uint8_t *code = image_copy_bytes(img, segment, offset, size);
			enum futex_use here = code ? guess_in(code, size) : FUTEX_UNUSED;

			use = MAX_OF(use, here);
			free(code);
		}
	return use;
}

static unsigned number_of(const ZydisDecodedOperand *operand)
{
	if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER)
		return NO_NUMBER;
	ZydisRegister whole =
	        ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);

	return whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15
	               ? (unsigned)(whole - ZYDIS_REGISTER_RAX)
	               : NO_NUMBER;
}

/* What the instruction leaves in its first operand. */
static struct value result_of(const struct scan *scan, const struct decoding *at)
{
	const ZydisDecodedOperand *to = &at->operands[0], *from = &at->operands[1];
	ZydisMnemonic mnemonic = at->instruction.mnemonic;
	bool moves = mnemonic == ZYDIS_MNEMONIC_MOV || mnemonic == ZYDIS_MNEMONIC_MOVSXD;

	if (to->size < 32)
		return (struct value){0};
	if (moves && from->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
		return (struct value){VALUE_CONSTANT, from->imm.value.u};
	if (moves && number_of(from) != NO_NUMBER)
		return scan->registers[number_of(from)];
	if (moves && from->type == ZYDIS_OPERAND_TYPE_MEMORY)
		return (struct value){.kind = VALUE_LOADED};
	if (mnemonic == ZYDIS_MNEMONIC_XOR && number_of(from) == number_of(to))
		return (struct value){VALUE_CONSTANT, 0};
	return (struct value){0};
}

/* One that may bring the number of a system call. */
static bool is_argument(unsigned number)
{
	return number == X86_RDI || number == X86_RSI;
}

static void follow(struct scan *scan, const struct decoding *at)
{
	for (unsigned i = 0; i < at->instruction.operand_count; i++) {
		unsigned number = number_of(&at->operands[i]);

		if (number == NO_NUMBER ||
		    !(at->operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
			continue;
		struct value value = i ? (struct value){0} : result_of(scan, at);

		scan->registers[number] = value;
		if (value.kind == VALUE_CONSTANT)
			*(value.number == SYS_futex ? &scan->given_futex : &scan->given_other) |=
			        1U << number;
	}
	if (at->instruction.mnemonic == ZYDIS_MNEMONIC_SYSCALL)
		scan->registers[X86_RAX] = (struct value){0};
	/* If code reads an argument after a call, that call does not return, and a function starts.
	 */
	for (unsigned i = 0; i < GENERAL_REGISTERS; i++)
		if (!decoding_goes_on(at))
			scan->registers[i] = (struct value){VALUE_INHERITED, i};
		else if (at->instruction.mnemonic == ZYDIS_MNEMONIC_CALL &&
		         !(PRESERVED_BY_CALLS >> i & 1))
			scan->registers[i] =
			        (struct value){is_argument(i) ? VALUE_ARGUMENT : VALUE_UNKNOWN, i};
}

static void judge(const struct scan *scan, struct candidate *candidate, futex_site_vec *out)
{
	struct value call = candidate->call, operation = candidate->operation;
	uint32_t command = (uint32_t)operation.number & (uint32_t)FUTEX_CMD_MASK;
	uint32_t source = call.kind == VALUE_INHERITED ? 1U << call.number : 0;

	if (call.kind == VALUE_CONSTANT ? call.number != SYS_futex
	                                : scan->given_other & source & ~scan->given_futex)
		return;
	candidate->site.is_general = call.kind != VALUE_CONSTANT && !scan->given_futex;
	if (candidate->site.is_general && call.kind != VALUE_ARGUMENT &&
	    (call.kind != VALUE_LOADED || !scan->is_described))
		return;
	if (operation.kind == VALUE_CONSTANT && !futex_command_waits(command)) {
		if (!futex_command_wakes(command) || candidate->site.is_general)
			return;
		candidate->site.only_wakes = true;
	}
	vec_push(out, candidate->site);
}

static void scan_function(struct image *img, uint64_t start, uint64_t end, futex_site_vec *out)
{
	struct scan scan = {.is_described = image_range_at(img, start)};
	struct decoding at = decoding_begin(img, start, end);
	uint64_t before = 0;
	bool has_tested = false; /* for ENOSYS, since the last call */

	for (unsigned i = 0; i < GENERAL_REGISTERS; i++)
		scan.registers[i] =
		        (struct value){is_argument(i) ? VALUE_ARGUMENT : VALUE_INHERITED, i};
	while (decoding_next(&at)) {
		ZydisMnemonic mnemonic = at.instruction.mnemonic;
		struct futex_site site = {.code = start,
		                          .before = before,
		                          .after = at.addr + SYSCALL_SIZE,
		                          .is_fallback = has_tested};

		if (mnemonic == ZYDIS_MNEMONIC_SYSCALL) {
			vec_push(&scan.candidates, (struct candidate){site, scan.registers[X86_RAX],
			                                              scan.registers[X86_RSI]});
			has_tested = false;
		}
		has_tested |= mnemonic == ZYDIS_MNEMONIC_CMP &&
		              at.operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
		              at.operands[1].imm.value.s == -ENOSYS;
		follow(&scan, &at);
		if (!decoding_goes_on(&at) || mnemonic == ZYDIS_MNEMONIC_CALL)
			before = 0;
		else if (before || mnemonic != ZYDIS_MNEMONIC_NOP)
			before = at.addr;
	}
	vec_foreach (candidate, &scan.candidates)
		judge(&scan, candidate, out);
	vec_free(&scan.candidates);
}

/* Code that nothing describes, as in a stripped musl, is cut where control cannot go on and no
 * branch leads further. Skips the padding at *start, and returns the end of the run there. */
static uint64_t next_run(struct image *img, uint64_t *start, uint64_t limit)
{
	struct decoding at = decoding_begin(img, *start, limit);
	uint64_t end = *start + 1, furthest = 0;

	while (decoding_next(&at)) {
		const ZydisDecodedInstruction *instruction = &at.instruction;

		end = at.addr + instruction->length;
		uint64_t target = end + (uint64_t)instruction->raw.imm[0].value.s;

		if (at.addr == *start && (instruction->mnemonic == ZYDIS_MNEMONIC_NOP ||
		                          instruction->mnemonic == ZYDIS_MNEMONIC_INT3))
			*start = end;
		if (instruction->raw.imm[0].is_relative && target < limit &&
		    (instruction->meta.category == ZYDIS_CATEGORY_COND_BR ||
		     instruction->raw.imm[0].size == 8))
			furthest = MAX_OF(furthest, target);
		if (!decoding_goes_on(&at) && furthest < end)
			break;
	}
	return end;
}

/* Scans the code around addr, and returns where that ends. All before `done` has been scanned. */
static uint64_t scan_around(struct image *img, uint64_t addr, uint64_t done, uint64_t limit,
                            futex_site_vec *out)
{
	size_t count;
	const struct code_range *ranges = image_ranges(img, &count);
	const struct code_range *last =
	        vec_search(ranges, count, sizeof(*ranges), offsetof(struct code_range, addr), addr);
	size_t next = last ? (size_t)(last - ranges) + 1 : 0;
	uint64_t start = last ? last->addr : done, end = last ? last->addr + last->size : done;

	if (next < count)
		limit = MIN_OF(limit, ranges[next].addr);
	for (end = MAX_OF(end, done); end <= addr;) {
		start = end;
		end = next_run(img, &start, limit);
	}
	/* Go's runtime has no idle thread or lock that says anything about the program's own. */
	if (image_go_origin(img, addr) == GO_NONE)
		scan_function(img, start, end, out);
	return end;
}

void futex_sites_find(struct image *img, futex_site_vec *out)
{
	uint64_t done, limit;
	size_t count, size;

	image_code_bounds(img, &done, &limit);
	for (const struct segment *segment = image_segments(img, &count); count--; segment++) {
		const uint8_t *code = code_of(img, segment, &size);

		done = MAX_OF(done, code ? segment->addr : 0);
		while (code && done - segment->addr < size) {
			size_t offset = done - segment->addr;
			const uint8_t *hit =
			        memmem(code + offset, size - offset, "\x0f\x05", SYSCALL_SIZE);

			if (!hit || segment->addr + (uint64_t)(hit - code) >= limit)
				break;
			done = scan_around(img, segment->addr + (uint64_t)(hit - code), done, limit,
			                   out);
		}
	}
}
