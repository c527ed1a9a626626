#include "kernel/stacks/tables.h"

#include <bpf/bpf.h>
#include <string.h>

#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "kernel/library.h"
#include "kernel/programs/stacks_data.h"
#include "stacks/rules.h"
#include "stacks/runtimes.h"
#include "tracer/proc/layout.h"

enum {
	SPACES_MAX = 8192,
	CHUNKS_MAX = 8192,  /* then they are all dropped, and those in use come back */
	CHUNKS_AT_ONCE = 4, /* a function's neighbours are likely to be called next */
};

/* What a chunk has besides its file's tables. */
struct chunk {
	struct map taken; /* from an offset in it to a struct unwind_rule */
};

struct tables {
	int spaces_fd, chunks_fd, chains_fd;
	VEC(pid_t) chained; /* the threads in the last */
	struct map chunks;  /* by key */
	struct map files;   /* a set of those that have chunks */
};

void tables_size_maps(struct kernel_library *library)
{
	bpf_map__set_max_entries(kernel_library_map(library, "stacks_spaces"), SPACES_MAX);
	bpf_map__set_max_entries(kernel_library_map(library, "stacks_chunks"), CHUNKS_MAX);
	bpf_map__set_max_entries(kernel_library_map(library, "stacks_chains"), STACKS_CHAINS_MAX);
}

struct tables *tables_create(struct kernel_library *library)
{
	return mem_dup(
	        &(struct tables){.spaces_fd = kernel_library_map_fd(library, "stacks_spaces"),
	                         .chunks_fd = kernel_library_map_fd(library, "stacks_chunks"),
	                         .chains_fd = kernel_library_map_fd(library, "stacks_chains")},
	        sizeof(struct tables));
}

static void forget_chunks(struct tables *tables)
{
	map_foreach (entry, &tables->chunks)
		map_free_with_values(&((struct chunk *)entry->value)->taken);
	map_free_with_values(&tables->chunks);
	map_free(&tables->files);
}

void tables_free(struct tables *tables)
{
	if (!tables)
		return;
	forget_chunks(tables);
	vec_free(&tables->chained);
	free(tables);
}

/* ---- Rules ---- */

static uint64_t key_of(const struct layout_object *object, uint64_t addr)
{
	return STACKS_CHUNK_KEY(image_serial(object->image), addr - object->start);
}

/* The last row stays unknown, for code that has too many. */
static void write_chunk(struct tables *tables, const struct layout_object *object, uint64_t addr)
{
	uint64_t key = key_of(object, addr);
	uint64_t start = ALIGN_DOWN(addr, STACKS_CHUNK_BYTES) - object->bias;
	const struct chunk *known = map_obtain(&tables->chunks, key, sizeof(*known));
	struct stacks_chunk chunk = {0};
	size_t count = 0;

	memset(chunk.starts, 0xff, sizeof(chunk.starts));
	for (uint64_t at = start, end; at < start + STACKS_CHUNK_BYTES && count < STACKS_CHUNK_ROWS;
	     at = end) {
		struct unwind_rule rule = unwind_rule_at(object->image, at, &end);
		const struct unwind_rule *taken = map_get(&known->taken, at - start);

		rule = taken ? *taken : rule;
		if (count && !memcmp(&rule, &chunk.rules[count - 1], sizeof(rule)))
			continue;
		chunk.starts[count] = (uint16_t)(at - start);
		if (count + 1 < STACKS_CHUNK_ROWS)
			chunk.rules[count] = rule;
		count++;
	}
	/* The kernel may be short of memory for a moment. Then the next copy brings another try. */
	if (bpf_map_update_elem(tables->chunks_fd, &key, &chunk, BPF_ANY) < 0) {
		struct chunk *failed = map_remove(&tables->chunks, key);

		map_free_with_values(&failed->taken);
		free(failed);
	}
	map_put(&tables->files, image_serial(object->image), tables);
}

static const struct layout_object *object_with_code(const struct layout *layout, uint64_t addr)
{
	const struct layout_object *object = layout_find(layout, addr);

	return object && object->image ? object : NULL;
}

/* Go's table is asked about each byte, which is slow. */
void tables_add_address(struct tables *tables, const struct layout *layout, uint64_t addr)
{
	const struct layout_object *object = object_with_code(layout, addr);

	if (!object || map_get(&tables->chunks, key_of(object, addr)))
		return;
	if (tables->chunks.count + CHUNKS_AT_ONCE >= CHUNKS_MAX) {
		map_foreach (entry, &tables->chunks)
			bpf_map_delete_elem(tables->chunks_fd, &entry->key);
		forget_chunks(tables);
	}
	uint64_t size = STACKS_CHUNK_BYTES * (image_is_go(object->image) ? 1UL : CHUNKS_AT_ONCE);
	uint64_t first = object->start + ALIGN_DOWN(addr - object->start, size);

	write_chunk(tables, object, addr);
	for (uint64_t at = first; at < first + size; at += STACKS_CHUNK_BYTES)
		if (!map_get(&tables->chunks, key_of(object, at)) &&
		    image_is_code(object->image, at - object->bias))
			write_chunk(tables, object, at);
}

void tables_add_stack(struct tables *tables, const struct stack *stack)
{
	for (size_t i = 0; i < stack->depth; i++) {
		uint64_t site = unwind_frame_site(&stack->frames[i]);
		const struct layout_object *object = object_with_code(stack->layout, site);
		struct unwind_rule rule = unwind_rule_taken(stack, i);

		tables_add_address(tables, stack->layout, site);
		struct chunk *chunk =
		        object ? map_get(&tables->chunks, key_of(object, site)) : NULL;

		if (!chunk || rule.kind == RULE_UNKNOWN ||
		    map_get(&chunk->taken, site % STACKS_CHUNK_BYTES))
			continue;
		map_put(&chunk->taken, site % STACKS_CHUNK_BYTES, mem_dup(&rule, sizeof(rule)));
		write_chunk(tables, object, site);
	}
}

/* ---- Objects ---- */

struct span {
	uint64_t pages;
	uint32_t file;
};

bool tables_add_space(struct tables *tables, uint64_t version, uint64_t space,
                      const struct layout *layout)
{
	size_t count;
	const struct layout_object *objects = layout_objects(layout, &count);
	struct stacks_objects out = {.space = space,
	                             .is_partial = count > STACKS_OBJECTS,
	                             .has_runtime = runtimes_are_in(layout),
	                             .has_language = runtimes_have_language(layout)};
	VEC(struct span) spans = {0};

	for (const struct layout_object *object = objects; object < objects + count; object++) {
		uint64_t pages = MIN_OF((object->end - object->start) >> STACKS_PAGE_BITS,
		                        (UINT64_C(1) << STACKS_SPAN_BITS) - 1);
		uint32_t file = object->image ? image_serial(object->image) : 0;

		if (file && (!out.is_partial || map_get(&tables->files, file)))
			vec_push(&spans,
			         (struct span){object->start >> STACKS_PAGE_BITS
			                                                << STACKS_SPAN_BITS |
			                               pages,
			                       file});
	}
	vec_sort(&spans, address_compare);
	for (size_t i = 0; i < STACKS_OBJECTS; i++) {
		out.spans[i] = i < spans.count ? spans.items[i].pages : INT64_MAX;
		out.files[i] = i < spans.count ? spans.items[i].file : 0;
	}
	vec_free(&spans);
	return !bpf_map_update_elem(tables->spaces_fd, &version, &out, BPF_ANY) && !out.is_partial;
}

void tables_remove_space(struct tables *tables, uint64_t version)
{
	if (version)
		bpf_map_delete_elem(tables->spaces_fd, &version);
}

void tables_add_chain(struct tables *tables, pid_t tid, const struct frame_chain *chain)
{
	if (tables->chained.count == STACKS_CHAINS_MAX) {
		vec_foreach (old, &tables->chained)
			bpf_map_delete_elem(tables->chains_fd, old);
		tables->chained.count = 0;
	}
	vec_push(&tables->chained, tid);
	bpf_map_update_elem(tables->chains_fd, &tid, chain, BPF_ANY);
}
