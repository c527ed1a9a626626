/* Reporting on the heap after the daemon was killed. The accounts are all in the arena, so the
 * guardian only has to name their stacks, from the processes as they are now. It falls back on the
 * checkpoint's names, which lack lines but have a runtime's frames. */
#include "analyses/heap/private.h"
#include "base/buffer.h"
#include "engine/loaded.h"
#include "report/schema.h"

/* The notes are this, and then the named stacks and the tree. */
struct saved_heap {
	struct heap_constants constants;
	uint64_t armed_ns, now_ns;
	size_t stacks;
	bool is_alone, shows_native;
};

struct saved_stack {
	uint64_t id, hash;
};

struct saving {
	struct stack_tree *tree;
	VEC(struct saved_stack) stacks;
};

static report_stack name_and_note(void *context, uint32_t id)
{
	struct saving *saving = context;
	report_stack stack = stack_tree_frames(saving->tree, id, false);

	vec_push(&saving->stacks, (struct saved_stack){id, report_stack_hash(&stack, 0)});
	return stack;
}

void heap_save(void *self, struct report *report, struct buffer *notes)
{
	struct heap *heap = self;
	struct saving saving = {.tree = heap->stacks};

	heap_report(heap, true, name_and_note, &saving, report);
	buffer_add(notes,
	           &(struct saved_heap){
	                   heap->constants, heap->armed_ns, heap_now_ns(heap), saving.stacks.count,
	                   !host_has_several_processes(heap->host), heap->shows_native},
	           sizeof(struct saved_heap));
	vec_foreach (stack, &saving.stacks)
		buffer_add(notes, stack, sizeof(*stack));
	stack_tree_save(heap->stacks, notes);
	vec_free(&saving.stacks);
}

struct naming {
	struct map known;        /* report_stack by id, borrowed from the checkpoint's sites */
	struct stack_tree *tree; /* NULL if it could not be restored */
};

static bool has_runtime_frames(const report_stack *stack)
{
	vec_foreach (frame, stack)
		if (frame->runtime != RUNTIME_NONE)
			return true;
	return false;
}

static report_stack name_again(void *context, uint32_t id)
{
	const struct naming *naming = context;
	const report_stack *known = map_get(&naming->known, id);

	if (known && (!naming->tree || has_runtime_frames(known)))
		return report_stack_copy(known);
	return naming->tree ? stack_tree_frames(naming->tree, id, true) : (report_stack){0};
}

static struct map find_known(const struct report_heap *figures, const struct saved_stack *stacks,
                             size_t count)
{
	struct map by_hash = {0}, by_id = {0};

	vec_foreach (site, &figures->sites)
		map_put(&by_hash, report_stack_hash(&site->stack, 0), &site->stack);
	for (size_t i = 0; i < count; i++)
		if (map_get(&by_hash, stacks[i].hash))
			map_put(&by_id, stacks[i].id, map_get(&by_hash, stacks[i].hash));
	map_free(&by_hash);
	return by_id;
}

bool heap_salvage(const struct salvage *from, struct report *report)
{
	const struct saved_heap *saved = (const void *)from->notes->data;
	const struct saved_stack *stacks = (const void *)(saved + 1);
	struct heap heap = {.accounts = {arena_at(from->arena, saved->constants.tables),
	                                 saved->constants.sample_bytes, saved->constants.levels},
	                    .shows_native = saved->shows_native,
	                    .armed_ns = saved->armed_ns,
	                    .space_count = HEAP_SPACE_LIMIT,
	                    .stop_ns = saved->now_ns + from->age_ns,
	                    .mutex = PTHREAD_MUTEX_INITIALIZER};
	struct report_heap *figures = report_heap(report), old = *figures;
	struct naming naming = {find_known(&old, stacks, saved->stacks), NULL};
	struct loaded loaded = {0};

	heap.stacks = stack_tree_create(&heap.accounts.tables->stacks, heap_edit_stack, &heap);
	if (report->run.pids.count &&
	    stack_tree_restore(heap.stacks, stacks + saved->stacks, report->run.pids.items[0],
	                       saved->is_alone, loaded_find_layout, &loaded))
		naming.tree = heap.stacks;

	/* The resident set has not been watched since the checkpoint, so the report leaves it out
	 * but for the growth over time. */
	*figures = (struct report_heap){.growth = old.growth};
	old.growth = (heap_points){0};
	heap_report_sites(&heap, false, name_again, &naming, figures);
	heap_report_losses(heap.accounts.tables, report);
	schema_free(&report_heap_schema, &old);
	map_free(&naming.known);
	stack_tree_free(heap.stacks);
	loaded_free(&loaded);
	return true;
}
