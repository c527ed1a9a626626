/* Searches the bytes for `syscall`, and then follows constants through the registers down to it.
 * Every file of every trace is searched. So unlike breakpoints/code/call_sites.h, this keeps none
 * of the code in memory, and decodes only a few bytes before each match. */
#include "engine/tasks/filter_sites.h"

#include <emmintrin.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "agent/tripwires.h"
#include "arch/x86_64/symbols/constants.h"
#include "symbols/image.h"

enum {
	CHUNK_BYTES = 64 << 10,
	NEAR_BYTES = 128, /* decoding that starts this far back is in step by then */
	FAR_BYTES = 64 << 10,
	/* Those in which C or Go may hand a wrapper the number of a call. */
	MAY_BRING_NUMBER = 1 << X86_RDI | 1 << X86_RSI | 1 << X86_RAX,
	SET_BY_WRAPPERS = 1 << X86_RAX | 1 << X86_RDI | 1 << X86_RSI | 1 << X86_R10,
};

/* A walk down to one system call. A run is a stretch of it with no jump or return. */
struct walk {
	struct constants constants;
	uint32_t moved_in_run; /* the registers that a mov has set */

	/* Whether such a call's number was on its way into any register. */
	bool has_met_filter_call, has_met_mapping_call;
	uint64_t run_start;
	uint64_t last; /* the latest instruction, or 0 if no probe can follow it */
};

static bool is_filter_call(uint64_t number)
{
	return number == SYS_prctl || number == SYS_seccomp;
}

static void start_run(struct walk *walk, uint64_t addr)
{
	walk->constants = constants_begin();
	walk->moved_in_run = 0;
	walk->run_start = addr;
	walk->last = 0;
}

static void follow(struct walk *walk, const struct decoding *at)
{
	ZydisMnemonic mnemonic = at->instruction.mnemonic;
	unsigned written = constants_follow(&walk->constants, at);

	if (written != NOT_GENERAL) {
		struct constant value = walk->constants.registers[written];

		if (mnemonic == ZYDIS_MNEMONIC_MOV || mnemonic == ZYDIS_MNEMONIC_MOVSXD)
			walk->moved_in_run |= 1U << written;
		if (value.kind == VALUE_CONSTANT) {
			walk->has_met_filter_call |= is_filter_call(value.number);
			walk->has_met_mapping_call |= call_changes_mapping(value.number);
		}
	}
	walk->last = mnemonic == ZYDIS_MNEMONIC_SYSCALL || mnemonic == ZYDIS_MNEMONIC_CALL
	                     ? 0
	                     : at->addr;
	if (!decoding_goes_on(at) || mnemonic == ZYDIS_MNEMONIC_INT3 ||
	    (mnemonic == ZYDIS_MNEMONIC_NOP && at->addr == walk->run_start))
		start_run(walk, at->addr + at->instruction.length);
}

/* Decodes the `size` bytes before `end`, and follows them if there is a walk. False if no
 * instruction ends there. */
static bool decode_to(const uint8_t *bytes, size_t size, uint64_t end, struct walk *walk)
{
	struct decoding at;

	ZydisDecoderInit(&at.decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (walk)
		start_run(walk, end - size);
	else
		ZydisDecoderEnableMode(&at.decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
	for (size_t done = 0; done < size;) {
		size_t left = size - done;
		ZyanStatus status =
		        walk ? ZydisDecoderDecodeFull(&at.decoder, bytes + done, left,
		                                      &at.instruction, at.operands)
		             : ZydisDecoderDecodeInstruction(&at.decoder, NULL, bytes + done, left,
		                                             &at.instruction);

		if (status == ZYDIS_STATUS_NO_MORE_DATA)
			return false;
		at.addr = end - left;
		done += ZYAN_SUCCESS(status) ? at.instruction.length : 1;
		if (walk && ZYAN_SUCCESS(status))
			follow(walk, &at);
		else if (walk)
			start_run(walk, at.addr + 1);
	}
	return true;
}

static bool is_other_call(const struct walk *walk)
{
	struct constant call = walk->constants.registers[X86_RAX];
	struct constant first = walk->constants.registers[X86_RDI];

	if (call.kind != VALUE_CONSTANT || call_changes_mapping(call.number))
		return false;
	return !walk->has_met_filter_call ||
	       (call.number == SYS_prctl && first.kind == VALUE_CONSTANT &&
	        first.number != PR_SET_SECCOMP);
}

/* A number that was set before a jump came in is one of the function's constants. */
static bool may_matter(const struct walk *walk)
{
	struct constant call = walk->constants.registers[X86_RAX];

	return call.kind != VALUE_INHERITED || (MAY_BRING_NUMBER >> call.number & 1) ||
	       walk->has_met_filter_call || walk->has_met_mapping_call;
}

/* Where nothing says that the bytes are code, only the usual forms of a call are believed. */
static bool is_surely_code(const struct walk *walk)
{
	struct constant call = walk->constants.registers[X86_RAX];

	return call.kind == VALUE_CONSTANT
	               ? is_filter_call(call.number) || call_changes_mapping(call.number)
	               : (walk->moved_in_run & SET_BY_WRAPPERS) == SET_BY_WRAPPERS;
}

/* `near` is the `size` bytes before what may be a system call at addr. */
static void examine(struct image *img, const uint8_t *near, size_t size, uint64_t addr,
                    filter_site_vec *out)
{
	struct walk walk = {0};

	if (!decode_to(near, size, addr, NULL) || !decode_to(near, size, addr, &walk) ||
	    is_other_call(&walk))
		return;
	const struct code_range *range = image_range_at(img, addr);

	if (range && addr - range->addr <= FAR_BYTES) {
		size_t available;
		const uint8_t *bytes = image_bytes(img, range->addr, &available);

		walk = (struct walk){0};
		if (available < addr - range->addr ||
		    !decode_to(bytes, addr - range->addr, addr, &walk) || is_other_call(&walk))
			return;
	}
	if (walk.last && (range || is_surely_code(&walk)) && may_matter(&walk))
		vec_push(out, (struct filter_site){walk.last, range ? 0 : walk.run_start});
}

/* The first place from `at` on that has the instruction's two bytes, or else `size`. */
static size_t find_opcode(const uint8_t *bytes, size_t at, size_t size)
{
	for (; at + sizeof(__m128i) < size; at += sizeof(__m128i)) {
		__m128i first = _mm_loadu_si128((const __m128i *)(bytes + at));
		__m128i second = _mm_loadu_si128((const __m128i *)(bytes + at + 1));

		if (_mm_movemask_epi8(_mm_and_si128(_mm_cmpeq_epi8(first, _mm_set1_epi8(0x0f)),
		                                    _mm_cmpeq_epi8(second, _mm_set1_epi8(0x05)))))
			break;
	}
	for (; at + 1 < size; at++)
		if (bytes[at] == 0x0f && bytes[at + 1] == 0x05)
			return at;
	return size;
}

static void search_chunk(struct image *img, const struct segment *segment, uint64_t offset,
                         uint64_t end, filter_site_vec *out)
{
	size_t lead = MIN_OF(offset, (uint64_t)NEAR_BYTES);
	size_t size = lead + MIN_OF(end - offset, (uint64_t)CHUNK_BYTES + 1);
	uint8_t *bytes = image_copy_bytes(img, segment, offset - lead, size);

	for (size_t at = lead; bytes && (at = find_opcode(bytes, at, size)) < size; at++) {
		size_t near = MIN_OF(at, (size_t)NEAR_BYTES);

		examine(img, bytes + at - near, near, segment->addr + offset - lead + at, out);
	}
	free(bytes);
}

void filter_sites_find(struct image *img, filter_site_vec *out)
{
	uint64_t start, end;
	size_t count;

	image_code_bounds(img, &start, &end);
	for (const struct segment *segment = image_segments(img, &count); count--; segment++) {
		if (!segment->executable || end <= segment->addr)
			continue;
		uint64_t limit = MIN_OF(end - segment->addr, segment->file_size);

		for (uint64_t offset = MAX_OF(start, segment->addr) - segment->addr; offset < limit;
		     offset += CHUNK_BYTES)
			search_chunk(img, segment, offset, limit, out);
	}
}
