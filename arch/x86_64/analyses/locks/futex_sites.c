/* Follows constants through the registers, from the start of a function down to each `syscall`. */
#include "analyses/locks/futex_sites.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "agent/consumers/locks_futex.h"
#include "arch/x86_64/symbols/code_runs.h"
#include "arch/x86_64/symbols/constants.h"
#include "symbols/image.h"

enum {
	SYSCALL_SIZE = 2,
	NEAR_BYTES = 48,  /* from setting eax to the system call */
	FAR_BYTES = 2048, /* from setting another register, ahead of a loop */
	CHUNK_BYTES = 256 << 10,
};

struct candidate {
	struct futex_site site;
	struct constant call, operation;
};

/* One function. */
struct scan {
	bool is_described; /* by a symbol or an unwind table, so that it is surely code */
	struct constants constants;
	uint32_t given_futex, given_other; /* the registers that get these constants anywhere */
	VEC(struct candidate) candidates;
};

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

static void follow(struct scan *scan, const struct decoding *at)
{
	unsigned written = constants_follow(&scan->constants, at);

	if (written == NOT_GENERAL || scan->constants.registers[written].kind != VALUE_CONSTANT)
		return;
	*(scan->constants.registers[written].number == SYS_futex ? &scan->given_futex
	                                                         : &scan->given_other) |=
	        1U << written;
}

static void judge(const struct scan *scan, struct candidate *candidate, futex_site_vec *out)
{
	struct constant call = candidate->call, operation = candidate->operation;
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
	struct scan scan = {.is_described = image_range_at(img, start),
	                    .constants = constants_begin()};
	struct decoding at = decoding_begin(img, start, end);
	uint64_t before = 0;
	bool has_tested = false; /* for ENOSYS, since the last call */

	while (decoding_next(&at)) {
		ZydisMnemonic mnemonic = at.instruction.mnemonic;
		struct futex_site site = {.code = start,
		                          .before = before,
		                          .after = at.addr + SYSCALL_SIZE,
		                          .is_fallback = has_tested};

		if (mnemonic == ZYDIS_MNEMONIC_SYSCALL) {
			vec_push(&scan.candidates,
			         (struct candidate){site, scan.constants.registers[X86_RAX],
			                            scan.constants.registers[X86_RSI]});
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

void futex_sites_find(struct image *img, futex_site_vec *out)
{
	code_run_vec runs = {0};

	code_runs_with(img, "\x0f\x05", &runs);
	/* Go's runtime has no idle thread or lock that says anything about the program's own. */
	vec_foreach (run, &runs)
		if (image_go_origin(img, run->start) == GO_NONE)
			scan_function(img, run->start, run->end, out);
	vec_free(&runs);
}
