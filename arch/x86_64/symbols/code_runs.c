#include "arch/x86_64/symbols/code_runs.h"

#include <string.h>

#include "arch/x86_64/symbols/decoding.h"
#include "base/macros.h"
#include "symbols/image.h"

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

/* All before `done` is in an earlier run, or in none. */
static struct code_run run_around(struct image *img, uint64_t addr, uint64_t done, uint64_t limit)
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
	return (struct code_run){start, end};
}

void code_runs_with(struct image *img, const char opcode[OPCODE_SIZE], code_run_vec *out)
{
	uint64_t done, limit;
	size_t count, size;

	image_code_bounds(img, &done, &limit);
	for (const struct segment *segment = image_segments(img, &count); count--; segment++) {
		const uint8_t *code =
		        segment->executable ? image_bytes(img, segment->addr, &size) : NULL;

		done = MAX_OF(done, code ? segment->addr : 0);
		while (code && done - segment->addr < size) {
			size_t offset = done - segment->addr;
			const uint8_t *hit =
			        memmem(code + offset, size - offset, opcode, OPCODE_SIZE);

			if (!hit || segment->addr + (uint64_t)(hit - code) >= limit)
				break;
			vec_push(out, run_around(img, segment->addr + (uint64_t)(hit - code), done,
			                         limit));
			done = vec_last(out)->end;
		}
	}
}
