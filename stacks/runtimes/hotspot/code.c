#include "stacks/runtimes/hotspot/code.h"

#include <string.h>

#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/code/instruction.h"

enum {
	HEAPS_MAX = 8,
	SEGMENT_BITS_MAX = 16,
	SEGMENT_IS_FREE = 0xff,
	SEGMENT_HOPS_MAX = 4096,
	HEADER_SIZE_MAX = 1024,
	RECORDS_SIZE_MAX = 16 << 20,
	FRAME_WORDS_MAX = 1 << 17,
	KEPT_BYTES_MAX = 64 << 20,
	FOLLOWED_BYTES_MAX = 512,
	FOLLOWED_JUMPS_MAX = 4,
	LOOP_BYTES_MAX = 2048,
};

/* ---- Finding a block ---- */

/* The call stub is made once all the heaps are there. */
static void find_heaps(struct hotspot_code_cache *cache, const struct hotspot_vm *vm)
{
	cache->call_stub_return = hotspot_pointer(vm, vm->statics.call_stub_return);
	if (!cache->call_stub_return)
		return;
	uint64_t list = hotspot_pointer(vm, vm->statics.code_heaps);
	uint64_t count = hotspot_number(vm, list + vm->list.length, sizeof(int32_t));
	uint64_t items = hotspot_pointer(vm, list + vm->list.items);

	for (size_t i = 0; i < count && i < HEAPS_MAX; i++) {
		uint64_t addr = hotspot_pointer(vm, items + i * sizeof(uint64_t));
		uint64_t memory = addr + vm->code_heap.memory;
		struct hotspot_code_heap heap = {
		        hotspot_pointer(vm, memory + vm->code_heap.start),
		        hotspot_pointer(vm, memory + vm->code_heap.end),
		        hotspot_pointer(vm, addr + vm->code_heap.map + vm->code_heap.start),
		        (unsigned)hotspot_number(vm, addr + vm->code_heap.segment_bits, 1)};

		if (heap.start && heap.segment_bits <= SEGMENT_BITS_MAX)
			vec_push(&cache->heaps, heap);
	}
}

static const struct hotspot_code_heap *heap_of(const struct hotspot_code_cache *cache,
                                               uint64_t addr)
{
	vec_foreach (heap, &cache->heaps)
		if (addr >= heap->start && addr < heap->end)
			return heap;
	return NULL;
}

bool hotspot_code_cache_holds(struct hotspot_code_cache *cache, const struct hotspot_vm *vm,
                              uint64_t addr)
{
	if (!cache->call_stub_return)
		find_heaps(cache, vm);
	return heap_of(cache, addr);
}

/* A heap's map has a byte for each segment, which says how far to go back towards the start of the
 * block. Returns the address of the CodeBlob in that block, or 0. */
static uint64_t find_blob(const struct hotspot_code_heap *heap, const struct hotspot_vm *vm,
                          uint64_t addr)
{
	uint64_t segment = (addr - heap->start) >> heap->segment_bits;

	for (unsigned hops = 0; hops < SEGMENT_HOPS_MAX; hops++) {
		uint8_t back;

		if (!hotspot_read(vm, heap->map + segment, &back, 1) || back == SEGMENT_IS_FREE ||
		    back > segment)
			break;
		if (!back)
			return heap->start + (segment << heap->segment_bits) +
			       vm->code_heap.block_size;
		segment -= back;
	}
	return 0;
}

/* ---- Reading one ---- */

/* A copy of a block's header and of the CodeBlob after it, as long as that of a compiled method. */
struct header {
	uint8_t bytes[HEADER_SIZE_MAX];
	size_t size, blob_at;
};

static uint64_t pointer_in(const struct header *header, uint64_t offset)
{
	return hotspot_field(header->bytes, header->size, header->blob_at + offset,
	                     sizeof(uint64_t));
}

static uint32_t number_in(const struct header *header, uint64_t offset)
{
	return (uint32_t)hotspot_field(header->bytes, header->size, header->blob_at + offset,
	                               sizeof(uint32_t));
}

/* False if the block is not in use. */
static bool read_header(const struct hotspot_vm *vm, uint64_t blob, struct header *header)
{
	header->blob_at = vm->code_heap.block_size;
	header->size = MIN_OF(header->blob_at + vm->compiled.size, sizeof(header->bytes));
	return hotspot_read(vm, blob - header->blob_at, header->bytes, header->size) &&
	       hotspot_field(header->bytes, header->size, vm->code_heap.block_is_used, 1);
}

/* Tells a block from the others that have had its address. No two compilations have the same id. */
static uint64_t identity_of(const struct hotspot_vm *vm, const struct header *header,
                            enum hotspot_code_kind kind)
{
	uint64_t parts[] = {pointer_in(header, vm->blob.name), number_in(header, vm->blob.size),
	                    kind == HOTSPOT_COMPILED ? number_in(header, vm->compiled.id) : 0};

	return map_hash(parts, sizeof(parts), 0);
}

static enum hotspot_code_kind kind_named(const char *name)
{
	if (strcmp(name, "nmethod") == 0 || strcmp(name, "native nmethod") == 0)
		return HOTSPOT_COMPILED;
	if (strcmp(name, "Interpreter") == 0)
		return HOTSPOT_INTERPRETER;
	return strstr(name, " adapters") ? HOTSPOT_ADAPTER : HOTSPOT_STUB;
}

static void decode_places(const struct hotspot_vm *vm, struct hotspot_code *code,
                          const uint8_t *bytes, size_t size)
{
	for (size_t at = 0; vm->place.size && vm->place.size <= size - at; at += vm->place.size) {
		uint64_t offset = hotspot_field(bytes, size, at + vm->place.pc, sizeof(int32_t));
		uint64_t scope = hotspot_field(bytes, size, at + vm->place.scope, sizeof(int32_t));

		if (scope && offset <= code->end - code->start)
			vec_push(&code->places,
			         (struct hotspot_place){code->start + offset, (uint32_t)scope});
	}
}

/* After a compiled method's code come pointers to methods, the records, and the places. */
static bool read_records(const struct hotspot_vm *vm, struct hotspot_code *code,
                         const struct header *header)
{
	uint64_t start = code->blob + number_in(header, vm->compiled.metadata);
	uint64_t size = code->blob + number_in(header, vm->compiled.places_end) - start;

	code->pointers_size = pointer_in(header, vm->compiled.scopes) - start;
	code->metadata_size = code->blob + number_in(header, vm->compiled.places) - start;
	if (size > RECORDS_SIZE_MAX || code->metadata_size > size ||
	    code->pointers_size > code->metadata_size)
		return false;
	code->metadata = mem_zalloc(size + 1);
	if (!hotspot_read(vm, start, code->metadata, size))
		return false;
	decode_places(vm, code, code->metadata + code->metadata_size, size - code->metadata_size);
	code->metadata = mem_resize(code->metadata, code->metadata_size + 1, 1);
	return true;
}

static bool read_compiled(struct hotspot_code_cache *cache, const struct hotspot_vm *vm,
                          struct hotspot_code *code, const struct header *header)
{
	int32_t prologue_size = (int32_t)number_in(header, vm->blob.frame_complete);

	code->prologue_end = code->start + (uint64_t)MAX_OF(prologue_size, 0);
	code->body_end = code->blob + number_in(header, vm->compiled.stubs);
	if (code->body_end <= code->start) /* as a native method's wrapper may have it */
		code->body_end = code->end;
	code->deopt_handlers[0] = pointer_in(header, vm->compiled.deopt_handler);
	code->deopt_handlers[1] = pointer_in(header, vm->compiled.handle_deopt_handler);
	code->original_pc = number_in(header, vm->compiled.original_pc);
	code->method = hotspot_method_at(
	        &cache->methods, vm, pointer_in(header, vm->compiled.method), code->checked_round);
	return code->method && read_records(vm, code, header);
}

static void free_code(struct hotspot_code *code)
{
	vec_free(&code->places);
	free(code->metadata);
	map_free(&code->inlined);
	free(code);
}

static bool is_unchanged(const struct hotspot_vm *vm, const struct hotspot_code *code)
{
	struct header header;

	return read_header(vm, code->blob, &header) &&
	       identity_of(vm, &header, code->kind) == code->identity;
}

static struct hotspot_code *load(struct hotspot_code_cache *cache, const struct hotspot_vm *vm,
                                 uint64_t addr, uint64_t round)
{
	const struct hotspot_code_heap *heap = heap_of(cache, addr);
	uint64_t blob = heap ? find_blob(heap, vm, addr) : 0;
	struct header header;

	if (!blob || !read_header(vm, blob, &header))
		return NULL;
	struct hotspot_code *code = mem_zalloc(sizeof(*code));
	uint32_t words = number_in(&header, vm->blob.frame_size);

	*code = (struct hotspot_code){
	        .start = pointer_in(&header, vm->blob.start),
	        .end = pointer_in(&header, vm->blob.end),
	        .frame_size = words <= FRAME_WORDS_MAX ? words * sizeof(uint64_t) : 0,
	        .blob = blob,
	        .checked_round = round};
	hotspot_string(vm, pointer_in(&header, vm->blob.name), code->name, sizeof(code->name));
	code->kind = kind_named(code->name);
	code->identity = identity_of(vm, &header, code->kind);
	if (*code->name && blob < code->start && code->start <= addr && addr < code->end &&
	    code->end <= blob + number_in(&header, vm->blob.size) &&
	    (code->kind != HOTSPOT_COMPILED || read_compiled(cache, vm, code, &header)) &&
	    is_unchanged(vm, code))
		return code;
	free_code(code);
	return NULL;
}

/* ---- Keeping them ---- */

/* The code takes the place of all that it overlaps. */
static void keep(struct hotspot_code_cache *cache, struct hotspot_code *code)
{
	vec_reserve(&cache->by_address, cache->by_address.count + 1);
	struct hotspot_code_entry *items = cache->by_address.items;
	const struct hotspot_code_entry *last = vec_floor(&cache->by_address, start, code->end - 1);
	size_t end = last ? (size_t)(last - items) + 1 : 0, first = end;

	while (first && items[first - 1].code->end > code->start)
		first--;
	memmove(items + first + 1, items + end, (cache->by_address.count - end) * sizeof(*items));
	items[first] = (struct hotspot_code_entry){code->start, code};
	cache->by_address.count = cache->by_address.count + 1 - (end - first);
	vec_push(&cache->all, code);
	cache->bytes += sizeof(*code) + code->metadata_size +
	                code->places.capacity * sizeof(struct hotspot_place);
}

struct hotspot_code *hotspot_code_at(struct hotspot_code_cache *cache, const struct hotspot_vm *vm,
                                     uint64_t addr, uint64_t round)
{
	const struct hotspot_code_entry *entry = vec_floor(&cache->by_address, start, addr);
	struct hotspot_code *code = entry && addr < entry->code->end ? entry->code : NULL;

	if (code && (code->kind == HOTSPOT_INTERPRETER || code->checked_round == round ||
	             is_unchanged(vm, code))) {
		code->checked_round = round;
		return code;
	}
	struct hotspot_code *fresh = load(cache, vm, addr, round);

	if (fresh)
		keep(cache, fresh);
	/* If there is no code now, it has been freed or its process has ended since the stack was
	 * copied. */
	return fresh ?: code;
}

static void forget_code(struct hotspot_code_cache *cache)
{
	vec_foreach (code, &cache->all)
		free_code(*code);
	vec_free(&cache->all);
	vec_free(&cache->by_address);
	cache->bytes = 0;
	hotspot_methods_free(&cache->methods);
}

void hotspot_code_cache_trim(struct hotspot_code_cache *cache)
{
	if (cache->bytes + cache->methods.bytes > KEPT_BYTES_MAX)
		forget_code(cache);
}

void hotspot_code_cache_free(struct hotspot_code_cache *cache)
{
	forget_code(cache);
	vec_free(&cache->heaps);
}

/* ---- The methods at a place ---- */

const struct hotspot_place *hotspot_code_place(const struct hotspot_code *code, uint64_t pc)
{
	const struct hotspot_place *before = vec_floor(&code->places, pc, pc - 1);
	size_t index = before ? (size_t)(before - code->places.items) + 1 : 0;

	return index < code->places.count ? &code->places.items[index] : NULL;
}

/* Whether the instruction ends a loop that has a place in it before pc. */
static bool repeats_place(const struct hotspot_code *code, const struct instruction *instruction,
                          uint64_t pc)
{
	if (instruction->kind != INSTRUCTION_BRANCH || instruction->target >= pc)
		return false;
	const struct hotspot_place *place = hotspot_code_place(code, instruction->target + 1);

	return place && place->pc <= pc;
}

/* Goes straight on from pc, where a loop is taken to repeat. False if nothing leads away before
 * `end`, as far as it can tell. */
static bool find_way_out(const struct hotspot_vm *vm, const struct hotspot_code *code, uint64_t pc,
                         uint64_t end, struct instruction *out)
{
	uint8_t bytes[FOLLOWED_BYTES_MAX];
	size_t size = MIN_OF(end - pc, sizeof(bytes));

	if (!hotspot_read(vm, pc, bytes, size))
		return false;
	for (size_t at = 0; at < size && instruction_decode(bytes + at, size - at, pc + at, out);
	     at += out->size)
		if (out->kind == INSTRUCTION_JUMP || out->kind == INSTRUCTION_RETURN ||
		    repeats_place(code, out, pc))
			return true;
	return false;
}

const struct hotspot_place *hotspot_code_place_ahead(const struct hotspot_vm *vm,
                                                     const struct hotspot_code *code, uint64_t pc)
{
	for (unsigned jumps = 0; jumps <= FOLLOWED_JUMPS_MAX; jumps++) {
		/* A place describes the code that leads up to it. */
		const struct hotspot_place *place = hotspot_code_place(code, pc + 1);
		struct instruction way_out;

		if (!find_way_out(vm, code, pc, place ? place->pc : code->end, &way_out))
			return place;
		pc = way_out.target;
		if (way_out.kind == INSTRUCTION_RETURN || pc < code->start || pc >= code->end)
			break;
	}
	return NULL;
}

/* A jump back from a rare path is no loop: it lies beyond the code's return. */
static bool runs_straight_to(const struct hotspot_vm *vm, uint64_t start, uint64_t end)
{
	uint8_t bytes[LOOP_BYTES_MAX];
	struct instruction instruction;
	size_t size = end - start;

	if (size > sizeof(bytes) || !hotspot_read(vm, start, bytes, size))
		return false;
	for (size_t at = 0;
	     at < size && instruction_decode(bytes + at, size - at, start + at, &instruction);
	     at += instruction.size)
		if (instruction.kind == INSTRUCTION_RETURN)
			return false;
	return true;
}

bool hotspot_code_is_in_bare_loop(const struct hotspot_vm *vm, const struct hotspot_code *code,
                                  uint64_t pc)
{
	const struct hotspot_place *before = vec_floor(&code->places, pc, pc);
	const struct hotspot_place *after = hotspot_code_place(code, pc + 1);
	uint64_t start = before ? before->pc : code->prologue_end;
	uint8_t bytes[LOOP_BYTES_MAX];
	size_t size = MIN_OF((after ? after->pc : code->end) - pc, sizeof(bytes));
	struct instruction instruction;

	if (!hotspot_read(vm, pc, bytes, size))
		return false;
	for (size_t at = 0;
	     at < size && instruction_decode(bytes + at, size - at, pc + at, &instruction) &&
	     instruction.kind != INSTRUCTION_RETURN;
	     at += instruction.size)
		if ((instruction.kind == INSTRUCTION_BRANCH ||
		     instruction.kind == INSTRUCTION_JUMP) &&
		    instruction.target >= start && instruction.target <= pc)
			return runs_straight_to(vm, instruction.target, pc);
	return false;
}

/* Code keeps the classes of its methods loaded, so those need no second check. */
static const struct hotspot_method *inlined_method(struct hotspot_code_cache *cache,
                                                   const struct hotspot_vm *vm,
                                                   struct hotspot_code *code, uint64_t index)
{
	const struct hotspot_method *method = map_get(&code->inlined, index);

	if (method || !index)
		return method;
	uint64_t addr = hotspot_field(code->metadata, code->pointers_size,
	                              (index - 1) * sizeof(addr), sizeof(addr));

	method = hotspot_method_at(&cache->methods, vm, addr, code->checked_round);
	if (method)
		map_put(&code->inlined, index, (void *)method);
	return method;
}

/* With `from_monitor`, the frames begin at the innermost one that holds a monitor. */
static size_t decode_frames(struct hotspot_code_cache *cache, const struct hotspot_vm *vm,
                            struct hotspot_code *code, uint32_t scope, bool from_monitor,
                            struct report_frame out[HOTSPOT_INLINING_MAX])
{
	size_t count = 0;

	/* A record has its caller's record, its method, one more than its bytecode's index, and
	 * then the records of its variables, its operands and its monitors. */
	for (size_t depth = 0; scope; depth++) {
		if (depth == HOTSPOT_INLINING_MAX ||
		    scope >= code->metadata_size - code->pointers_size)
			return 0;
		struct hotspot_stream stream = {.at = code->metadata + code->pointers_size + scope,
		                                .end = code->metadata + code->metadata_size};

		scope = hotspot_stream_number(vm, &stream);
		uint32_t index = hotspot_stream_number(vm, &stream);
		uint32_t after = hotspot_stream_number(vm, &stream);

		hotspot_stream_number(vm, &stream);
		hotspot_stream_number(vm, &stream);
		if (!hotspot_stream_number(vm, &stream) && from_monitor && !count)
			continue;
		const struct hotspot_method *method = inlined_method(cache, vm, code, index);

		if (!method || stream.failed)
			return 0;
		out[count] = hotspot_method_frame(method, after ? after - 1 : 0);
		out[count++].inlined = scope != 0;
	}
	return count;
}

size_t hotspot_code_frames(struct hotspot_code_cache *cache, const struct hotspot_vm *vm,
                           struct hotspot_code *code, const struct hotspot_place *place,
                           struct report_frame out[HOTSPOT_INLINING_MAX])
{
	if (place)
		return decode_frames(cache, vm, code, place->scope, false, out);
	*out = hotspot_method_frame(code->method, HOTSPOT_NO_BYTECODE);
	return 1;
}

/* How many outer frames two lists share. The last of those may be at different lines. */
static size_t shared_frames(const struct report_frame *a_end, const struct report_frame *b_end,
                            size_t most)
{
	size_t count = 0;

	while (count < most && strcmp((--a_end)->name, (--b_end)->name) == 0) {
		count++;
		if (a_end->line != b_end->line)
			break;
	}
	return count;
}

size_t hotspot_code_monitor_frames(struct hotspot_code_cache *cache, const struct hotspot_vm *vm,
                                   struct hotspot_code *code,
                                   struct report_frame out[HOTSPOT_INLINING_MAX])
{
	struct report_frame frames[HOTSPOT_INLINING_MAX];
	size_t count = 0;

	vec_foreach (place, &code->places) {
		size_t found = decode_frames(cache, vm, code, place->scope, true, frames);

		if (!found)
			continue;
		count = count ? shared_frames(out + count, frames + found, MIN_OF(count, found))
		              : found;
		memcpy(out, frames + found - count, count * sizeof(*out));
	}
	if (!count)
		return hotspot_code_frames(cache, vm, code, NULL, out);
	out->line = 0;
	return count;
}
