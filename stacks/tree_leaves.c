#include "stacks/tree_leaves.h"

#include "base/buffer.h"
#include "base/mem.h"
#include "tracer/memory.h"
#include "tracer/proc/layout.h"

static uint64_t read_word(const void *copy, uint64_t addr)
{
	uint64_t word;

	return memory_peek(((const struct stack_copy *)copy)->tid, addr, &word, sizeof(word)) ==
	                       sizeof(word)
	               ? word
	               : 0;
}

uint64_t tree_leaf_hash(const struct stack_copy *copy, const struct stack *stack,
                        const struct frame_chain *chain, struct dict *contents)
{
	uint64_t hash = frame_chain_hash(*chain, read_word, copy);
	struct buffer text = {0};

	if (hash)
		return hash;
	vec_foreach (each, &stack->runtime_frames) {
		const struct report_frame *frame = &each->frame;

		buffer_printf(&text, "%zu %u %d %s%c%s%c", each->at, frame->line, frame->inlined,
		              frame->name, 0, frame->file ?: "", 0);
	}
	for (size_t i = 0; i < stack->depth; i++) {
		char *name = stack->frames[i].is_hidden
		                     ? NULL
		                     : stack_generated_name(stack, &stack->frames[i]);

		if (name)
			buffer_printf(&text, "%zu:%s%c", i, name, 0);
		free(name);
	}
	hash = dict_add(contents, (struct dict_key){buffer_text(&text), text.size, 0})->index + 1;
	buffer_free(&text);
	return hash;
}

/* `from` has lost `dropped` inner frames since its runtime's were added. */
static struct stack copy_stack(const struct stack *from, ptrdiff_t dropped)
{
	struct stack copy = {.pid = from->pid,
	                     .frames = mem_array(from->depth + 1, sizeof(*from->frames)),
	                     .depth = from->depth,
	                     .perf_map_mark = from->perf_map_mark};

	memcpy(copy.frames, from->frames, from->depth * sizeof(*from->frames));
	vec_foreach (each, &from->runtime_frames) {
		size_t at = (size_t)MAX_OF((ptrdiff_t)each->at - dropped, 0);

		vec_push(&copy.runtime_frames,
		         (struct runtime_frame){MIN_OF(at, copy.depth),
		                                report_frame_share(&each->frame)});
	}
	return copy;
}

struct stack *tree_leaf_make(const struct stack *stack)
{
	struct stack copy = copy_stack(stack, 0);

	return mem_dup(&copy, sizeof(copy));
}

void tree_leaf_free(struct stack *leaf)
{
	if (leaf)
		stack_free(leaf);
	free(leaf);
}

struct stack tree_leaf_edit(const struct stack *leaf, struct layout *layout,
                            stack_tree_editor *edit, void *context, uint64_t origin)
{
	struct unwind_frame *room = mem_array(STACK_TREE_SPARE_FRAMES + leaf->depth, sizeof(*room));
	struct unwind_frame *first = room + STACK_TREE_SPARE_FRAMES;
	struct stack view = *leaf;

	view.layout = layout;
	view.frames = memcpy(first, leaf->frames, leaf->depth * sizeof(*room));
	edit(context, &view, origin);
	struct stack shown = copy_stack(&view, view.frames - first);

	shown.layout = layout_retain(layout);
	free(room);
	return shown;
}
