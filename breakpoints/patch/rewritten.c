#include "breakpoints/patch/rewritten.h"

#include <string.h>

#include "base/abi.h"
#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/plan/trampoline.h"
#include "symbols/image.h"
#include "tracer/cpu.h"
#include "tracer/proc/pages.h"

struct patched {
	uint64_t addr, size;
};

typedef VEC(struct patched) patched_vec;

/* The journal would say the same, but only the ptrace thread may read that. */
static patched_vec list_patched(const struct object *object)
{
	patched_vec all = {0};

	map_foreach (entry, &object->trampolines) {
		const struct trampoline *trampoline = entry->value;

		vec_foreach (window, &trampoline->windows) {
			vec_push(&all, (struct patched){window->addr,
			                                MAX_OF(window->size,
			                                       diversion_size(window->diversion))});
			if (window->diversion == DIVERT_SHORT)
				vec_push(&all, (struct patched){window->pad, JUMP_SIZE});
		}
	}
	vec_sort(&all, address_compare);
	return all;
}

/* A pad may lie inside a window, or run on past its end. */
static bool is_patched(const patched_vec *patched, uint64_t addr)
{
	const struct patched *last = vec_floor(patched, addr, addr);

	for (; last; last = last > patched->items ? last - 1 : NULL)
		if (addr - last->addr < last->size)
			return true;
	return false;
}

/* The offset of the first byte that differs and is not ours, or `size`. */
static size_t find_foreign(const uint8_t *bytes, const uint8_t *file, size_t size,
                           const patched_vec *patched, uint64_t addr)
{
	enum {
		STRIDE = 16
	};

	for (size_t at = 0; at < size; at++) {
		while (at + STRIDE < size && !memcmp(bytes + at, file + at, STRIDE))
			at += STRIDE;
		if (bytes[at] != file[at] && bytes[at] != TRAP_BYTE &&
		    !is_patched(patched, addr + at))
			return at;
	}
	return size;
}

static uint64_t find_in_segment(const struct memory *memory, const struct object *object,
                                const struct segment *segment, const patched_vec *patched,
                                pid_t tid)
{
	uint64_t start = object->bias + segment->addr, end = start + segment->file_size, found = 0;
	uint8_t *bytes = mem_array(1, page_size());
	address_vec pages = {0};

	pages_list_written(tid, start, end, &pages);
	for (size_t i = 0; i < pages.count && !found; i++) {
		uint64_t addr = MAX_OF(pages.items[i], start);
		size_t size = MIN_OF(pages.items[i] + page_size(), end) - addr;
		uint8_t *file = image_copy_bytes(object->image, segment, addr - start, size);

		if (file && memory_read(memory, addr, bytes, size)) {
			size_t at = find_foreign(bytes, file, size, patched, addr - object->bias);

			found = at < size ? addr + at : 0;
		}
		free(file);
	}
	vec_free(&pages);
	free(bytes);
	return found;
}

uint64_t rewritten_find(const struct patch_set *patch_set, const struct object *object, pid_t tid)
{
	if (!object->image || image_is_from_memory(object->image))
		return 0;
	patched_vec patched = list_patched(object);
	uint64_t found = 0;
	size_t count;

	for (const struct segment *segment = image_segments(object->image, &count);
	     count-- && !found; segment++)
		if (segment->executable)
			found = find_in_segment(&patch_set->memory, object, segment, &patched, tid);
	vec_free(&patched);
	return found;
}
