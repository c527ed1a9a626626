/* The life of the heap analysis. */
#include "analyses/heap/private.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/mem.h"
#include "base/text.h"
#include "engine/loaded.h"
#include "stats/heap/blocks.h"
#include "symbols/lookup/pattern.h"

/* The table of blocks has room for the samples of a live heap of this size, if it can. */
#define HEAP_BYTES_EXPECTED (UINT64_C(256) << 30)

uint64_t heap_now_ns(const struct heap *heap)
{
	return heap->stop_ns
	               ?: engine_ticks_to_ns(heap->engine, engine_ticks(heap->engine) -
	                                                           heap->constants.start_ticks);
}

static uint64_t on_question(void *context, struct tracee *tracee, uint16_t question,
                            const uint64_t args[4])
{
	if (question == ASK_STACK)
		return heap_learn_stack(context, tracee, args);
	if (question == ASK_HEAP_THREAD)
		heap_learn_thread(context, tracee, args[0]);
	return 0;
}

static void heap_close(void *self)
{
	struct heap *heap = self;

	vec_foreach (function, &heap->pool_functions)
		pattern_free(function->pattern);
	vec_free(&heap->pool_functions);
	dict_free(&heap->probed);
	vec_free_with_items(&heap->missed);
	heap_free_processes(heap);
	stack_tree_free(heap->stacks);
	pthread_mutex_destroy(&heap->mutex);
	free(heap);
}

static bool add_pool_functions(struct heap *heap, const word_vec *words, enum heap_action action,
                               struct error *err)
{
	vec_foreach (text, words) {
		struct pool_function function = heap_parse_pool_function(*text, action, err);

		if (!function.pattern)
			return false;
		vec_push(&heap->pool_functions, function);
	}
	return true;
}

/* Settles for a smaller table of blocks if the arena is short of room. */
static bool allocate_tables(struct heap *heap, uint64_t sample_bytes, struct error *err)
{
	unsigned levels = 1;

	while (levels < HEAP_LEVELS_MAX &&
	       heap_places_in(levels) * sample_bytes < HEAP_BYTES_EXPECTED)
		levels++;
	for (; levels; levels--) {
		uint32_t offset = host_allocate(heap->host, heap_tables_size(levels));

		if (!offset)
			continue;
		heap->constants = (struct heap_constants){engine_ticks(heap->engine), sample_bytes,
		                                          offset, levels};
		heap->accounts = (struct heap_accounts){
		        arena_at(engine_arena(heap->engine), offset), sample_bytes, levels};
		return true;
	}
	return error_set(err, "this trace has no memory left for the heap; run 'sonde heap' alone");
}

static void *heap_open(struct host *host, const void *config, struct error *err)
{
	const struct heap_config *options = config;
	struct heap *heap = mem_zalloc(sizeof(*heap));

	heap->host = host;
	heap->engine = host_engine(host);
	heap->shows_native = options->native;
	heap->sees_start = host_launched(host) && !host_is_under_way(host);
	pthread_mutex_init(&heap->mutex, NULL);
	if (!add_pool_functions(heap, &options->alloc, HEAP_ALLOCATE, err) ||
	    !add_pool_functions(heap, &options->free, HEAP_FREE, err) ||
	    !allocate_tables(heap, heap_sample_bytes(options), err))
		goto fail;
	heap->stacks = stack_tree_create(&heap->accounts.tables->stacks, heap_edit_stack, heap);
	engine_add_analysis(heap->engine,
	                    &(struct analysis){.context = heap,
	                                       .kind = CONSUMER_HEAP,
	                                       .id_out = &heap->instance,
	                                       .constants = &heap->constants,
	                                       .constants_size = sizeof(heap->constants),
	                                       .choose = heap_choose,
	                                       .placed = heap_on_placed,
	                                       .answer = on_question,
	                                       .life = heap_on_life});
	if (heap->instance)
		return heap;
	error_set(err, ENGINE_NO_SLOT);
fail:
	heap_close(heap);
	return NULL;
}

static bool heap_armed(void *self, struct buffer *summary, struct error *err)
{
	struct heap *heap = self;
	const struct pattern *missed = NULL;

	buffer_printf(summary, "the heap");
	heap->armed_ns = heap_now_ns(heap);
	if (heap->sees_start)
		return true;
	heap_note_processes(heap);
	pthread_mutex_lock(&heap->mutex);
	vec_foreach (function, &heap->pool_functions)
		if (!function->matched && !missed)
			missed = function->pattern;
	pthread_mutex_unlock(&heap->mutex);
	return !missed || host_follows(heap->host) ||
	       loaded_explain_miss(heap->engine, missed, err);
}

static void heap_tick(void *self)
{
	struct heap *heap = self;

	heap_release_files(heap);
	if (host_tracing(heap->host))
		heap_track_growth(heap);
}

static void heap_detaching(void *self)
{
	heap_read_resident(self);
}

static void heap_detached(void *self)
{
	struct heap *heap = self;

	heap->stop_ns = heap_now_ns(heap);
}

static report_stack name_stack(void *tree, uint32_t stack)
{
	return stack_tree_frames(tree, stack, true);
}

static void report_on_heap(void *self, const json_t *params, struct report *report)
{
	struct heap *heap = self;

	heap_report(heap, json_is_true(json_object_get(params, "brief")), name_stack, heap->stacks,
	            report);
}

static bool wants_kernel(const void *config)
{
	return ((const struct heap_config *)config)->kernel;
}

const struct service heap_service = {
        .name = "heap",
        .command = &heap_command,
        .kind = &report_kind_heap,
        .in_kernel = &kernel_heap_service,
        .wants_kernel = wants_kernel,
        .open = heap_open,
        .armed = heap_armed,
        .tick = heap_tick,
        .detaching = heap_detaching,
        .detached = heap_detached,
        .report = report_on_heap,
        .save = heap_save,
        .salvage = heap_salvage,
        .close = heap_close,
};
