/* Choosing the probes, and noting what they will miss. */
#include <string.h>

#include "analyses/heap/private.h"
#include "base/mem.h"
#include "symbols/lookup/pattern.h"

enum {
	LARGE_CODE_SIZE = 16 << 20
};

/* A copy that the compiler made of a function may take other arguments, or only do part of it. */
static void choose_pool_function(struct heap *heap, struct choice *choice,
                                 struct pool_function *function, allocator_functions *out)
{
	struct image *img = choice_image(choice);
	match_vec matches = {0};

	pattern_match(function->pattern, img, &matches);
	pthread_mutex_lock(&heap->mutex);
	function->matched |= matches.count > 0;
	pthread_mutex_unlock(&heap->mutex);
	vec_foreach (match, &matches) {
		uint64_t addr = match->is_ifunc ? choice_resolve(choice, match->addr) : match->addr;
		bool is_copy = match->raw && (match->is_part || strstr(match->raw, ".constprop") ||
		                              strstr(match->raw, ".isra"));
		bool is_go = image_go_origin(img, addr) != GO_NONE;

		if (addr && !is_copy && !is_go) {
			vec_push(out, (struct allocator_function){mem_strdup(match->name), addr,
			                                          function->probe});
			continue;
		}
		pthread_mutex_lock(&heap->mutex);
		if (is_go)
			report_add_string(&heap->missed,
			                  "%s is written in Go, and --alloc and --free take only "
			                  "functions that are called as in C",
			                  match->name);
		else if (is_copy)
			report_add_string(&heap->missed,
			                  "calls of %s are missing, since the compiler may have "
			                  "changed its arguments; mark the function noipa",
			                  match->raw);
		pthread_mutex_unlock(&heap->mutex);
	}
	matches_free(&matches);
}

/* The symbols of a very large library take long to read. */
static bool may_have_allocator(struct choice *choice)
{
	struct image *img = choice_image(choice);
	uint64_t start, end;

	image_code_bounds(img, &start, &end);
	return choice_is_program(choice) || end - start < LARGE_CODE_SIZE ||
	       image_export(img, "malloc");
}

static void note_collector(struct heap *heap, struct image *img)
{
	const char *collector = image_is_go(img)                               ? "Go"
	                        : image_export(img, "gHotSpotVMStructs")       ? "Java"
	                        : image_export(img, "_ZN2v82V810GetVersionEv") ? "JavaScript"
	                                                                       : NULL;

	pthread_mutex_lock(&heap->mutex);
	heap->collector = collector ?: heap->collector;
	pthread_mutex_unlock(&heap->mutex);
}

/* Drops the later names of each address, and numbers the names that stay. */
static void drop_aliases(struct heap *heap, allocator_functions *functions)
{
	struct map seen = {0};
	size_t kept = 0;

	pthread_mutex_lock(&heap->mutex);
	vec_foreach (function, functions) {
		if (map_get(&seen, function->addr)) {
			free(function->name);
			continue;
		}
		map_put(&seen, function->addr, heap);
		function->probe.name = dict_add(&heap->probed, dict_text(function->name, 0))->index;
		functions->items[kept++] = *function;
	}
	pthread_mutex_unlock(&heap->mutex);
	functions->count = kept;
	map_free(&seen);
}

/* A missing allocation or free makes the figures wrong, so those get a trap if they need one. But
 * calloc may end by jumping to memset, where a trap would slow the whole program. */
static bool may_trap(union heap_probe probe)
{
	return probe.action <= HEAP_FREE ? !probe.has_count || probe.action != HEAP_ALLOCATE
	                                 : probe.action == HEAP_MUNMAP;
}

static void want(struct choice *choice, const struct allocator_function *function,
                 enum consumer_moment moment)
{
	union heap_probe probe = function->probe;

	choice_want(
	        choice,
	        &(struct want){.addr = function->addr,
	                       .consumer = {CONSUMER_HEAP, moment, probe.id},
	                       .at_tail_callee_returns = moment == ON_RETURN && !probe.is_pooled,
	                       .at_indirect_jumps = moment == ON_RETURN && probe.jumps_to_memset,
	                       .may_trap = may_trap(probe),
	                       .all_or_none = true});
}

void heap_choose(void *context, struct choice *choice)
{
	struct heap *heap = context;
	struct image *img = choice_image(choice);
	allocator_functions functions = {0};
	uint64_t start;

	if (!img)
		return;
	note_collector(heap, img);
	if (may_have_allocator(choice)) {
		allocators_find(img, choice_is_program(choice), &functions);
		/* Reads the unwind tables now, and not while a thread waits. */
		image_frame_entry_at(img, 0, &start);
	}
	vec_foreach (function, &heap->pool_functions)
		if (pattern_wants_object(function->pattern, choice_path(choice)))
			choose_pool_function(heap, choice, function, &functions);
	drop_aliases(heap, &functions);

	/* The entries come first, since a site is frameless only if its first consumer is. */
	vec_foreach (function, &functions)
		want(choice, function, ON_ENTRY);
	vec_foreach (function, &functions) {
		if (heap_needs_return(function->probe))
			want(choice, function, ON_RETURN);
		free(function->name);
	}
	vec_free(&functions);
}

void heap_on_placed(void *context, const struct consumer *consumer, const struct verdict *verdict)
{
	struct heap *heap = context;
	union heap_probe probe = {.id = consumer->id};

	pthread_mutex_lock(&heap->mutex);
	if (verdict->engine == PROBE_NONE && probe.name < heap->probed.entries.count)
		report_add_string(&heap->missed,
		                  "%s could not be probed, so its calls are missing: %s",
		                  heap->probed.entries.items[probe.name]->bytes, verdict->reason);
	heap->has_traps |= (verdict->engine & PROBE_TRAP) != 0;
	pthread_mutex_unlock(&heap->mutex);
}
