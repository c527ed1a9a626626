/* Finds everything in an image that may lead into the middle of a unit. Decoding all the code
 * would take too long, so its bytes are searched for what looks like a reference. That misses
 * none, and those that matter are checked later. */
#include "breakpoints/code/code_private.h"

#include <elf.h>
#include <emmintrin.h>
#include <string.h>

#include "base/macros.h"
#include "base/mem.h"

enum {
	BUCKET_SHIFT = 8,
	OPCODE_LEA = 0x8d,
	OPCODE_ESCAPE = 0x0f,
	LARGEST_IMMEDIATE = 4, /* that can follow a displacement */
	RSEQ_DESCRIPTOR_SIZE = 32,
	RSEQ_SIGNATURE_SIZE = 4,
};

struct pointer {
	uint64_t addr, target;
};

struct scan {
	struct code *code;
	uint8_t *starts; /* a bit for each byte of code: whether a range starts there */
	VEC(struct pointer) pointers; /* those that are aligned as in an rseq descriptor */
	size_t range;                 /* the first that ends after the byte being looked at */
};

static int32_t read_int32(const uint8_t *bytes)
{
	int32_t value;

	memcpy(&value, bytes, sizeof(value));
	return value;
}

static bool read_word(struct code *code, uint64_t addr, void *out, size_t size)
{
	size_t available;
	const uint8_t *bytes = image_bytes(code->img, addr, &available);

	if (available < size)
		return false;
	memcpy(out, bytes, size);
	return true;
}

static bool in_bounds(const struct code *code, uint64_t addr)
{
	return addr - code->bounds.start < code->bounds.end - code->bounds.start;
}

static bool is_interior(const struct scan *scan, uint64_t addr)
{
	uint64_t bit = addr - scan->code->bounds.start;

	return in_bounds(scan->code, addr) && !(scan->starts[bit / 8] >> bit % 8 & 1);
}

/* A range with no call frame information may turn out to be data. */
static bool is_undescribed(const struct code *code, uint64_t addr)
{
	uint64_t start;

	return in_bounds(code, addr) && !image_is_go(code->img) &&
	       !image_frame_entry_at(code->img, addr, &start);
}

static void add(struct scan *scan, enum reference_kind kind, uint64_t source, uint64_t target)
{
	struct code *code = scan->code;

	if (!is_interior(scan, target) &&
	    !(kind == REFERENCE_OPERAND && is_undescribed(code, target)))
		return;
	uint32_t *bucket = &code->buckets[(target - code->bounds.start) >> BUCKET_SHIFT];

	vec_push(&code->references, (struct reference){target, source, *bucket, kind});
	*bucket = (uint32_t)code->references.count;
}

static void add_transfer(struct scan *scan, uint64_t source, uint64_t target)
{
	const struct code *code = scan->code;

	if (!is_interior(scan, target))
		return;
	for (; scan->range < code->range_count; scan->range++) {
		const struct code_range *range = &code->ranges[scan->range];

		if (source < range->addr)
			break;
		if (source - range->addr >= range->size)
			continue;
		if (target - range->addr < range->size)
			return;
		break;
	}
	const struct code_range *range = image_range_at(code->img, target);

	if (!range || !range->is_plt)
		add(scan, REFERENCE_TRANSFER, source, target);
}

static void note_table(struct scan *scan, uint64_t addr)
{
	struct code *code = scan->code;
	int32_t entry;

	if ((!in_bounds(code, addr) || is_interior(scan, addr)) &&
	    read_word(code, addr, &entry, sizeof(entry)) && entry &&
	    in_bounds(code, addr + (uint64_t)entry))
		vec_push(&code->tables, addr);
}

/* `at` is the byte before a 32-bit displacement, if there is one. */
static void look_at(struct scan *scan, const uint8_t *at, uint8_t before, uint64_t addr)
{
	uint64_t target = addr + 5 + (uint64_t)read_int32(at + 1);

	if (*at == OPCODE_CALL || *at == OPCODE_JUMP ||
	    (before == OPCODE_ESCAPE && (*at & 0xf0) == 0x80) || (before == 0xc7 && *at == 0xf8)) {
		add_transfer(scan, addr, target);
	} else if ((*at & 0xc7) == 5) {
		add(scan, REFERENCE_OPERAND, addr, target);
		if (before == OPCODE_LEA)
			note_table(scan, target);
	}
}

static __m128i matching(__m128i bytes, uint8_t mask, uint8_t value)
{
	return _mm_cmpeq_epi8(_mm_and_si128(bytes, _mm_set1_epi8((char)mask)),
	                      _mm_set1_epi8((char)value));
}

/* A bit for each of 16 bytes that look_at could care about. */
static unsigned candidates(const uint8_t *at)
{
	__m128i bytes = _mm_loadu_si128((const __m128i *)at);
	__m128i before = _mm_loadu_si128((const __m128i *)(at - 1));
	__m128i branch =
	        _mm_and_si128(matching(before, 0xff, OPCODE_ESCAPE), matching(bytes, 0xf0, 0x80));
	__m128i xbegin = _mm_and_si128(matching(before, 0xff, 0xc7), matching(bytes, 0xff, 0xf8));
	__m128i other = _mm_or_si128(matching(bytes, 0xfe, OPCODE_CALL), matching(bytes, 0xc7, 5));

	return (unsigned)_mm_movemask_epi8(_mm_or_si128(_mm_or_si128(branch, xbegin), other));
}

static void scan_displacements(struct scan *scan, const uint8_t *bytes, size_t size, uint64_t addr)
{
	scan->range = 0;
	for (size_t i = 0; i + 5 <= size;) {
		if (!i || i + 16 + 4 > size) {
			look_at(scan, bytes + i, i ? bytes[i - 1] : 0, addr + i);
			i++;
			continue;
		}
		for (unsigned found = candidates(bytes + i); found; found &= found - 1) {
			size_t at = i + (size_t)__builtin_ctz(found);

			look_at(scan, bytes + at, bytes[at - 1], addr + at);
		}
		i += 16;
	}
}

static void scan_immediates(struct scan *scan, const uint8_t *bytes, size_t size, uint64_t addr)
{
	uint64_t start = scan->code->bounds.start, length = scan->code->bounds.end - start;

	for (size_t i = 1; i + 4 <= size; i++) {
		uint64_t value = (uint32_t)read_int32(bytes + i);

		if (unlikely(value - start < length))
			add(scan, REFERENCE_IMMEDIATE, addr + i, value);
	}
}

static void add_pointer(struct scan *scan, uint64_t addr, uint64_t target)
{
	if (!in_bounds(scan->code, target))
		return;
	add(scan, REFERENCE_POINTER, addr, target);
	if (addr % 16 == 8)
		vec_push(&scan->pointers, (struct pointer){addr, target});
}

static void scan_segment(struct scan *scan, const struct segment *segment)
{
	struct code *code = scan->code;
	bool is_fixed = image_is_fixed(code->img);
	size_t size;

	if (!segment->executable && !is_fixed)
		return;
	const uint8_t *bytes = image_bytes(code->img, segment->addr, &size);

	for (size_t i = -segment->addr % 8; is_fixed && i + 8 <= size; i += 8) {
		uint64_t word;

		memcpy(&word, bytes + i, sizeof(word));
		add_pointer(scan, segment->addr + i, word);
	}
	uint64_t start = MAX_OF(segment->addr, code->bounds.start);
	uint64_t end = MIN_OF(segment->addr + size, code->bounds.end);

	if (!segment->executable || start >= end)
		return;
	scan_displacements(scan, bytes + (start - segment->addr), end - start, start);
	if (is_fixed)
		scan_immediates(scan, bytes + (start - segment->addr), end - start, start);
}

bool references_is_slot(const struct relocation *relocation)
{
	return relocation->type == R_X86_64_JUMP_SLOT || relocation->type == R_X86_64_GLOB_DAT ||
	       relocation->type == R_X86_64_IRELATIVE;
}

static void scan_relocations(struct scan *scan)
{
	struct code *code = scan->code;
	size_t count;
	const struct relocation *all = image_relocations(code->img, &count);

	for (const struct relocation *one = all; count--; one++) {
		if (one->type != R_X86_64_NONE && in_bounds(code, one->addr))
			vec_push(&code->pinned,
			         (struct span){one->addr,
			                       one->addr + (one->type == R_X86_64_PC32 ? 4 : 8)});
		if (one->type == R_X86_64_RELATIVE || one->type == R_X86_64_IRELATIVE)
			add_pointer(scan, one->addr, (uint64_t)one->addend);
		else if (one->symbol_addr)
			add_pointer(scan, one->addr, one->symbol_addr + (uint64_t)one->addend);
	}
}

/* Whether addr follows the usual rseq signature, or any other that lies inside one of the
 * instructions that are made to hold it. */
static bool follows_rseq_signature(struct code *code, uint64_t addr)
{
	uint8_t before[3 + RSEQ_SIGNATURE_SIZE];

	return read_word(code, addr - sizeof(before), before, sizeof(before)) &&
	       (read_int32(before + 3) == 0x53053053 || !memcmp(before, "\x0f\xb9\x3d", 3) ||
	        !memcmp(before, "\x0f\x1f\x05", 3));
}

/* A descriptor holds a version and flags, the section's start, its length and its abort handler. */
static void find_rseq_sections(struct scan *scan)
{
	struct code *code = scan->code;
	uint64_t listed = 0, listed_size = 0;

	image_section(code->img, "__rseq_cs", &listed, &listed_size);
	vec_sort(&scan->pointers, address_compare);
	for (size_t i = 1; i < scan->pointers.count; i++) {
		struct pointer start = scan->pointers.items[i - 1], abort = scan->pointers.items[i];
		uint64_t length;

		if (start.addr % RSEQ_DESCRIPTOR_SIZE != 8 || abort.addr != start.addr + 16 ||
		    (start.addr - listed >= listed_size &&
		     !follows_rseq_signature(code, abort.target)) ||
		    !read_word(code, start.addr + 8, &length, sizeof(length)) ||
		    length > code->bounds.end - start.target)
			continue;
		vec_push(&code->pinned, (struct span){start.target, start.target + length});
		vec_push(&code->pinned,
		         (struct span){abort.target - RSEQ_SIGNATURE_SIZE, abort.target});
		vec_push(&code->rseq_starts, start.target);
		add(scan, REFERENCE_KNOWN, abort.addr, abort.target);
	}
}

void references_read_table(struct code *code, uint64_t table, uint64_t base, address_vec *out)
{
	const uint64_t *before =
	        vec_search(code->tables.items, code->tables.count, sizeof(uint64_t), 0, table);
	size_t next = before ? (size_t)(before - code->tables.items) + 1 : 0, size;
	const uint8_t *bytes = image_bytes(code->img, table, &size);

	if (next < code->tables.count)
		size = MIN_OF(size, code->tables.items[next] - table);
	for (size_t i = 0; i + 4 <= size; i += 4) {
		uint64_t target = base + (uint64_t)read_int32(bytes + i);

		if (!in_bounds(code, target) || target == table)
			break;
		if (!out->count || *vec_last(out) != target)
			vec_push(out, target);
	}
}

static void scan_tables(struct scan *scan)
{
	struct code *code = scan->code;
	address_vec targets = {0};

	vec_sort(&code->tables, address_compare);
	vec_foreach (table, &code->tables) {
		if (table != code->tables.items && table[-1] == *table)
			continue;
		targets.count = 0;
		references_read_table(code, *table, *table, &targets);
		vec_foreach (target, &targets)
			add(scan, REFERENCE_TABLE, *table, *target);
	}
	vec_free(&targets);
}

void references_scan(struct code *code)
{
	uint64_t size = code->bounds.end - code->bounds.start;
	struct scan scan = {.code = code, .starts = mem_zalloc(size / 8 + 1)};
	size_t count;

	code->buckets = mem_array((size >> BUCKET_SHIFT) + 1, sizeof(*code->buckets));
	for (size_t i = 0; i < code->range_count; i++) {
		uint64_t bit = code->ranges[i].addr - code->bounds.start;

		if (bit < size)
			scan.starts[bit / 8] |= (uint8_t)(1 << bit % 8);
	}
	const struct segment *segments = image_segments(code->img, &count);

	for (size_t i = 0; i < count; i++)
		scan_segment(&scan, &segments[i]);
	const uint64_t *addrs = image_landing_pads(code->img, &count);

	for (size_t i = 0; i < count; i++)
		add(&scan, REFERENCE_KNOWN, 0, addrs[i]);
	addrs = image_labels(code->img, &count);
	for (size_t i = 0; i < count; i++)
		add(&scan, REFERENCE_POINTER, 0, addrs[i]);
	scan_relocations(&scan);
	scan_tables(&scan);
	find_rseq_sections(&scan);
	vec_free(&scan.pointers);
	free(scan.starts);
}

static bool is_short_branch(uint8_t opcode)
{
	return opcode == OPCODE_SHORT_JUMP || (opcode & 0xf0) == 0x70 || (opcode & 0xfc) == 0xe0;
}

static void add_short_branches(struct code *code, struct span from, struct span into,
                               reference_vec *out)
{
	for (uint64_t addr = from.start; addr < from.end;) {
		size_t size;
		const uint8_t *bytes = image_bytes(code->img, addr, &size);

		for (size_t i = 0; i + 1 < size && addr + i < from.end; i++) {
			uint64_t target = addr + i + 2 + (uint64_t)(int8_t)bytes[i + 1];

			if (is_short_branch(bytes[i]) && target >= into.start && target < into.end)
				vec_push(out, (struct reference){target, addr + i, 0,
				                                 REFERENCE_TRANSFER});
		}
		addr += MAX_OF(size, 1);
	}
}

void references_into(struct code *code, const struct body *body, struct span span,
                     reference_vec *out)
{
	uint64_t base = code->bounds.start, reach = SHORT_REACH + SHORT_JUMP_SIZE;

	for (uint64_t bucket = (span.start - base) >> BUCKET_SHIFT;
	     bucket <= (span.end - 1 - base) >> BUCKET_SHIFT; bucket++)
		for (uint32_t i = code->buckets[bucket]; i;
		     i = code->references.items[i - 1].next) {
			const struct reference *one = &code->references.items[i - 1];

			if (one->target >= span.start && one->target < span.end &&
			    (one->kind != REFERENCE_TRANSFER || !body_holds(body, one->source)))
				vec_push(out, *one);
		}
	struct span before = {span.start - MIN_OF(reach, span.start - base), span.start};
	struct span after = {body_end(body), MIN_OF(span.end + reach, code->bounds.end)};

	span.start++;
	add_short_branches(code, before, span, out);
	add_short_branches(code, after, span, out);
}

enum reference_truth reference_check(struct code *code, struct reference *reference)
{
	if (reference->kind == REFERENCE_KNOWN)
		return REFERENCE_TRUE;
	if (reference->kind == REFERENCE_TABLE || reference->kind == REFERENCE_POINTER)
		return REFERENCE_DOUBTFUL;
	const struct code_range *range = image_range_at(code->img, reference->source);

	if (!range)
		return REFERENCE_DOUBTFUL;
	const struct body *body = code_listed_range(code, range);
	const struct step *step = listing_step_over(body, reference->source);
	bool agrees;

	if (!step)
		return REFERENCE_DOUBTFUL;
	bool is_direct = kind_is_branch(step->kind) || step->kind == INSTRUCTION_CALL;
	uint64_t after = step_addr(body, step) + step->size - reference->source;

	if (reference->kind == REFERENCE_IMMEDIATE)
		agrees = step->kind == INSTRUCTION_PLAIN && after < step->size &&
		         (after == 4 || (after == 8 && step->size == 10)) &&
		         (!step->target || step->size >= 10);
	else if (reference->kind == REFERENCE_OPERAND)
		agrees = !is_direct && step->target - reference->target <= LARGEST_IMMEDIATE;
	else
		agrees = (is_direct || step->kind == INSTRUCTION_FIXED) &&
		         step->target == reference->target;
	if (agrees && reference->kind == REFERENCE_OPERAND)
		reference->target = step->target;
	if (agrees)
		return reference->kind == REFERENCE_IMMEDIATE ? REFERENCE_DOUBTFUL : REFERENCE_TRUE;
	return body->is_regular ? REFERENCE_FALSE : REFERENCE_DOUBTFUL;
}
