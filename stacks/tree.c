#include "stacks/tree.h"

#include <pthread.h>
#include <string.h>

#include "base/buffer.h"
#include "base/mem.h"
#include "breakpoints/code/instruction.h"
#include "stacks/perf_map.h"
#include "stacks/runtimes.h"
#include "stacks/table.h"
#include "stacks/tree_leaves.h"
#include "tracer/proc/layout.h"

enum {
	/* After so many questions that taught the agent nothing, the target must have overwritten
	 * the shared nodes, and more answers would only slow it. */
	FRUITLESS_QUESTIONS_MAX = 20000,
	LAYOUTS_PER_TRIM = 16, /* a trim goes over every node */
};

/* The daemon's copy of a struct stack_node. */
struct node {
	uint64_t pc;          /* for a root, see stack_root_wide */
	uint64_t jumped_from; /* the frame outside a stub that leaves no return address, or 0 */
	uint32_t parent;      /* 0 for a root */
	uint32_t slots[STACK_NODE_SLOTS];
	uint32_t shown; /* its id in the table, once it has been named */
	pid_t pid;
	bool ends_stack, varies;
	bool is_cut; /* the stack that ends here has further frames */
	struct layout *layout;
	struct stack *leaf; /* see stacks/tree_leaves.h; NULL for other nodes */
};

struct stack_tree {
	struct stack_nodes *shared;
	stack_tree_editor *edit;
	void *context;
	struct stack_table *table;

	/* During a trim. Later nodes may be in files that were loaded since it began. */
	size_t trimmed_nodes;
	struct map live_images, live_layouts;

	pthread_mutex_t lock;   /* guards the rest; a target may be waiting for it */
	VEC(struct node) nodes; /* the first stands for none */
	struct dict keys;       /* in the order of the nodes, from the second on */
	struct dict leaf_contents;
	uint64_t fruitless_questions;
	unsigned new_layouts; /* about how many the nodes have got since the last trim */
};

struct stack_tree *stack_tree_create(struct stack_nodes *shared, stack_tree_editor *edit,
                                     void *context)
{
	struct stack_tree *tree = mem_zalloc(sizeof(*tree));

	*tree = (struct stack_tree){.shared = shared,
	                            .edit = edit,
	                            .context = context,
	                            .table = stack_table_create(STACK_BY_ADDRESS, SIZE_MAX),
	                            .lock = PTHREAD_MUTEX_INITIALIZER};
	vec_push(&tree->nodes, (struct node){0});
	return tree;
}

void stack_tree_free(struct stack_tree *tree)
{
	if (!tree)
		return;
	vec_foreach (node, &tree->nodes) {
		layout_release(node->layout);
		tree_leaf_free(node->leaf);
	}
	dict_free(&tree->leaf_contents);
	vec_free(&tree->nodes);
	dict_free(&tree->keys);
	stack_table_free(tree->table);
	free(tree);
}

/* ---- Adding stacks ---- */

static uint64_t next_instruction(const struct layout *layout, uint64_t addr)
{
	const struct layout_object *object = layout_find(layout, addr);
	struct instruction at;

	return object && object->image &&
	                       instruction_decode_in(object->image, addr - object->bias, &at)
	               ? addr + at.size
	               : addr;
}

struct stack stack_tree_unwind(struct stack_copy *copy, struct stack_question question)
{
	uint64_t *registers = copy->registers.value, return_address;

	/* A probe in the middle of a function fires after the instruction whose address it has, and
	 * that instruction may have moved the stack pointer. */
	if (question.origin & STACK_AT_SITE) {
		registers[REGISTER_PC] =
		        next_instruction(copy->layout, question.origin ^ STACK_AT_SITE);
		return stack_unwind(copy, STACK_TREE_DEPTH);
	}
	if (!stack_copy_word(copy, question.sp, &return_address))
		return (struct stack){0};
	/* At a function's entry and at its return, the caller's registers are as at the call. */
	registers[REGISTER_PC] = return_address - 1;
	registers[REGISTER_SP] = question.sp + CALL_PUSH_SIZE;
	struct stack stack = stack_unwind(copy, STACK_TREE_DEPTH);

	stack.frames[0].pc = return_address;
	stack.frames[0].is_return = true;
	return stack;
}

/* A node on the path of the stack that is being added. */
struct step {
	uint32_t index, slot; /* the slot of its parent's that leads to it */
	uint32_t narrow;      /* of its key */
	bool is_new;
};

static struct step intern_node(struct stack_tree *tree, const struct stack *stack, uint32_t narrow,
                               uint64_t pc)
{
	size_t index = dict_add(&tree->keys, (struct dict_key){&pc, sizeof(pc), narrow})->index + 1;
	struct step step = {(uint32_t)index, 0, narrow, index == tree->nodes.count};

	if (step.is_new) {
		tree->new_layouts += vec_last(&tree->nodes)->layout != stack->layout;
		vec_push(&tree->nodes, (struct node){.pc = pc,
		                                     .parent = stack_node_parent(narrow),
		                                     .pid = stack->pid});
	}
	if (!tree->nodes.items[index].layout)
		tree->nodes.items[index].layout = layout_retain(stack->layout);
	return step;
}

/* Returns false if the node has that slot already, or has no room for it. */
static bool add_slot(struct stack_tree *tree, uint32_t index, uint32_t slot)
{
	uint32_t *slots = tree->nodes.items[index].slots;

	for (unsigned i = 0; i < STACK_NODE_SLOTS && slots[i] != slot; i++) {
		if (slots[i])
			continue;
		slots[i] = slot;
		STORE(tree->shared->table.entries[index].slots[i], slot);
		return true;
	}
	return false;
}

/* For a stack that ends at a node from which other stacks go on. The agent stops at a node whose
 * slots are all taken, so this fills them with offsets that are out of its reach. */
static void fill_slots(struct stack_tree *tree, uint32_t index)
{
	for (unsigned i = 1; tree->nodes.items[index].slots[0] && i < STACK_NODE_SLOTS; i++)
		add_slot(tree, index, STACK_TREE_REACH + i);
}

/* Goes from the outermost frame inwards, so that the agent never sees half a stack. Tells
 * whether the agent has learnt anything. */
static bool publish(struct stack_tree *tree, const struct step *steps, size_t count)
{
	bool has_learnt = false;

	fill_slots(tree, steps[count - 1].index);
	for (size_t i = count; i-- > 0;) {
		const struct node *node = &tree->nodes.items[steps[i].index];

		if (steps[i].is_new)
			shared_table_publish(shared_table_of(tree->shared->table), steps[i].index,
			                     node->pc, steps[i].narrow);
		has_learnt |= steps[i].is_new;
		has_learnt |= i > 0 && add_slot(tree, node->parent, steps[i].slot);
	}
	return has_learnt;
}

/* The slot that holds a frame's return address, or 0 if none does: past a signal frame, say. */
static uint32_t slot_of(const struct stack_copy *copy, const struct stack *stack, size_t i,
                        uint64_t event_sp)
{
	const struct unwind_frame *frame = &stack->frames[i];
	uint64_t addr = i && frame[-1].return_offset ? frame[-1].sp + frame[-1].return_offset - 1
	                                             : unwind_frame_return_slot(frame);
	uint64_t word;

	if (addr - event_sp >= STACK_TREE_REACH || !stack_copy_word(copy, addr, &word))
		return 0;
	return word == frame->pc ? (uint32_t)(addr - event_sp) + 1 : 0;
}

static bool lacks_unwind_table(const struct stack *stack, size_t i)
{
	uint64_t site = unwind_frame_site(&stack->frames[i]), start;
	const struct layout_object *object = layout_find(stack->layout, site);

	return object && object->image &&
	       !image_frame_entry_at(object->image, site - object->bias, &start);
}

/* How many frames will be the same whenever this call is made. The code that a signal interrupted
 * will not be, and nor will the unwinder's guesses in a library that has no tables, like musl. */
static size_t steady_depth(const struct stack *stack)
{
	for (size_t i = 1; i < stack->depth; i++) {
		if (!stack->frames[i].is_return)
			return MAX_OF(i - 1, 1);
		if (lacks_unwind_table(stack, i) && !lacks_unwind_table(stack, i - 1))
			return i + 1;
	}
	return stack->depth;
}

/* For a contended lock, an old glibc jumps to a stub, which skips the area below the stack pointer
 * and then calls. The stub always goes back to the same place, which is not on the stack. */
static bool is_outside_stub(const struct layout *layout, const struct unwind_frame *frame)
{
	return frame->sp - frame[-1].sp == RED_ZONE_SIZE &&
	       layout_find(layout, frame->pc) == layout_find(layout, frame[-1].pc);
}

/* The nodes from a root to the end of a stack. */
struct path {
	struct step steps[STACK_TREE_STEPS + 1];
	size_t last;          /* an index of the steps */
	size_t depth;         /* how many of the stack's frames they decide */
	size_t first_settled; /* the step of the first frame that a runtime has settled, or 0 */
};

static void add_step(struct stack_tree *tree, const struct stack *stack, struct path *path,
                     uint32_t slot, uint64_t word)
{
	path->steps[path->last + 1] = intern_node(tree, stack, path->steps[path->last].index, word);
	path->steps[++path->last].slot = slot;
}

/* False if the frame has a key that the agent could not find. */
static bool add_key(struct stack_tree *tree, const struct stack_copy *copy,
                    const struct stack *stack, struct path *path, uint64_t event_sp)
{
	const struct unwind_frame *frame = &stack->frames[path->depth];
	uint64_t addr = frame->sp + frame->key_offset - 1, word;

	if (frame->is_settled && !path->first_settled)
		path->first_settled = path->last;
	if (!frame->key_offset)
		return true;
	if (addr - event_sp >= STACK_TREE_REACH || !stack_copy_word(copy, addr, &word) || !word)
		return false;
	add_step(tree, stack, path, (uint32_t)(addr - event_sp) + 1, word);
	return true;
}

/* Adds the frames that the agent can find, to a path that has its root. */
static void intern_frames(struct stack_tree *tree, const struct stack_copy *copy,
                          const struct stack *stack, bool is_at_site, struct path *path)
{
	const struct unwind_frame *frames = stack->frames;
	uint64_t event_sp = is_at_site ? frames->sp : unwind_frame_return_slot(frames);

	/* At a site, the root stands for the first frame. */
	for (path->depth = is_at_site; path->depth < stack->depth && path->depth < STACK_TREE_DEPTH;
	     path->depth++) {
		const struct unwind_frame *frame = &frames[path->depth];
		uint32_t slot = slot_of(copy, stack, path->depth, event_sp);

		if (slot)
			add_step(tree, stack, path, slot, frame->pc);
		else if (path->last && is_outside_stub(stack->layout, frame))
			tree->nodes.items[path->steps[path->last].index].jumped_from = frame->pc;
		else
			break;
		if (!add_key(tree, copy, stack, path, event_sp))
			break;
	}
}

/* Whether another stack may have the same path, and yet other frames. */
static bool stack_varies(const struct stack *stack, const struct path *path)
{
	vec_foreach (each, &stack->runtime_frames) {
		size_t at = MIN_OF(each->at, stack->depth - 1); /* the mark of a cut is outside */

		if (at >= path->depth || !stack->frames[at].is_settled)
			return true;
	}
	return false;
}

/* Whether return addresses are not enough to name it. Those in a perf map may be used again. */
static bool needs_leaf(const struct stack *stack)
{
	return stack->runtime_frames.count || stack->perf_map_mark > PERF_MAP_FIRST_MARK;
}

static void set_varies(struct stack_tree *tree, uint32_t id)
{
	tree->nodes.items[id].varies = true;
	STORE(tree->shared->table.entries[id].varies, true);
}

/* The path's last node is the leaf. The nodes before it have no frames to show, so an agent that
 * gets no further must ask. */
static void add_settled(struct stack_tree *tree, const struct stack *stack, const struct path *path)
{
	struct node *last = &tree->nodes.items[path->steps[path->last].index];

	if (!last->leaf)
		last->leaf = tree_leaf_make(stack);
	for (size_t i = path->first_settled; i < path->last; i++)
		set_varies(tree, path->steps[i].index);
	publish(tree, path->steps, path->last + 1);
}

/* Adds a stack with a runtime's frames under the node at which its return addresses end. */
static struct step add_leaf(struct stack_tree *tree, const struct stack_copy *copy,
                            const struct stack *stack, const struct frame_chain *chain,
                            uint32_t parent)
{
	uint64_t hash = tree_leaf_hash(copy, stack, chain, &tree->leaf_contents);
	struct step step = intern_node(tree, stack, parent, stack_leaf_wide(hash));

	if (!tree->nodes.items[step.index].leaf)
		tree->nodes.items[step.index].leaf = tree_leaf_make(stack);
	return step;
}

static void end_stack(struct stack_tree *tree, uint32_t id, uint8_t role, bool is_cut)
{
	tree->nodes.items[id].is_cut = is_cut;
	tree->nodes.items[id].ends_stack = true;
	STORE(tree->shared->table.entries[id].role, role);
}

uint32_t stack_tree_add(struct stack_tree *tree, const struct stack_copy *copy,
                        const struct stack *stack, struct stack_question question, uint8_t role)
{
	struct path path = {0};
	bool is_at_site = question.origin & STACK_AT_SITE;
	bool is_cut = stack->end == UNWIND_CUT_SHORT;
	struct stack steady = *stack;
	struct frame_chain chain;
	uint32_t id = 0;

	steady.depth = steady_depth(stack);
	runtimes_describe_chain(copy, &chain);
	if (question.bounds)
		question.bounds->chain = chain;
	pthread_mutex_lock(&tree->lock);
	if (tree->nodes.count + ARRAY_SIZE(path.steps) + 1 >= STACK_NODE_LIMIT ||
	    tree->fruitless_questions > FRUITLESS_QUESTIONS_MAX) {
		STORE(tree->shared->is_full, true);
	} else if (stack->depth) {
		path.steps[0] = intern_node(tree, stack, stack_root_narrow(question.program),
		                            stack_root_wide(question.origin));
		intern_frames(tree, copy, &steady, is_at_site, &path);
		id = path.last || is_at_site ? path.steps[path.last].index : 0;
		if (id)
			end_stack(tree, id, role, is_cut || path.depth < steady.depth);
		if (id && path.first_settled && !stack_varies(stack, &path)) {
			add_settled(tree, stack, &path);
		} else if (id && (needs_leaf(stack) || tree->nodes.items[id].varies)) {
			struct step leaf = add_leaf(tree, copy, stack, &chain, id);

			set_varies(tree, id);
			id = leaf.index;
			end_stack(tree, id, role, is_cut);
			publish(tree, &leaf, 1);
			publish(tree, path.steps, path.last + 1);
		} else if (id) {
			tree->fruitless_questions += !publish(tree, path.steps, path.last + 1);
		}
	}
	pthread_mutex_unlock(&tree->lock);
	return id;
}

/* ---- Naming them ---- */

static struct node node_at(struct stack_tree *tree, uint32_t id)
{
	pthread_mutex_lock(&tree->lock);
	struct node node = tree->nodes.items[id < tree->nodes.count ? id : 0];

	pthread_mutex_unlock(&tree->lock);
	return node;
}

struct layout *stack_tree_layout(struct stack_tree *tree, uint32_t id)
{
	return node_at(tree, id).layout;
}

/* Unless a runtime has done so already. */
static void mark_cut(struct stack *stack)
{
	if (!stack->runtime_frames.count ||
	    strcmp(vec_last(&stack->runtime_frames)->frame.name, RUNTIME_CUT_NAME) != 0)
		stack_add_runtime_frame(stack, stack->depth,
		                        (struct report_frame){.name = RUNTIME_CUT_NAME});
}

/* Follows the parents from the outermost frame to the root, and fills the frames from their end. */
static uint32_t intern_path(struct stack_tree *tree, struct node node)
{
	struct unwind_frame frames[1 + 2 * STACK_TREE_STEPS];
	struct unwind_frame *const end = frames + ARRAY_SIZE(frames), *first = end;
	struct layout *layout = node.layout;
	pid_t pid = node.pid;
	const struct stack *leaf = node.leaf;
	/* The agent also ends a stack at a frame that has had too many sizes. */
	bool is_cut = node.is_cut || (!node.ends_stack && node.slots[0]);

	if (node.parent && node.pc == stack_leaf_wide(node.pc))
		node = node_at(tree, node.parent);
	for (size_t i = 0; node.parent && i < STACK_TREE_STEPS; i++) {
		if (node.jumped_from)
			*--first = (struct unwind_frame){.pc = node.jumped_from, .is_return = true};
		*--first = (struct unwind_frame){.pc = node.pc, .is_return = true};
		node = node_at(tree, node.parent);
	}
	uint64_t origin = node.pc ^ stack_root_wide(0);

	if (origin & STACK_AT_SITE)
		*--first = (struct unwind_frame){.pc = origin ^ STACK_AT_SITE};
	if (!leaf && first == end)
		return stack_intern(tree->table, &(struct stack){0});
	struct stack path = {pid, .frames = first, .depth = (size_t)(end - first)};
	struct stack stack =
	        tree_leaf_edit(leaf ?: &path, layout, tree->edit, tree->context, origin);

	if (is_cut && stack.depth)
		mark_cut(&stack);
	uint32_t id = stack_intern(tree->table, &stack);

	stack_free(&stack);
	return id;
}

report_stack stack_tree_frames(struct stack_tree *tree, uint32_t id, bool lines)
{
	struct node node = node_at(tree, id);

	if (!node.shown && node.layout) {
		node.shown = intern_path(tree, node);
		pthread_mutex_lock(&tree->lock);
		tree->nodes.items[id].shown = node.shown;
		pthread_mutex_unlock(&tree->lock);
	}
	return stack_frames(tree->table, node.shown, lines);
}

/* ---- Letting go of files ---- */

bool stack_tree_begin_trim(struct stack_tree *tree)
{
	pthread_mutex_lock(&tree->lock);
	bool is_due = tree->new_layouts >= LAYOUTS_PER_TRIM;

	if (is_due)
		tree->new_layouts = 0;
	tree->trimmed_nodes = tree->nodes.count;
	pthread_mutex_unlock(&tree->lock);
	return is_due;
}

void stack_tree_note_live(struct stack_tree *tree, const struct layout *layout)
{
	size_t count;

	for (const struct layout_object *object = layout_objects(layout, &count); count--; object++)
		map_put(&tree->live_images, (uintptr_t)object->image, tree);
}

bool stack_tree_is_outdated(struct stack_tree *tree, uint32_t id)
{
	const struct layout *layout = id < tree->trimmed_nodes ? stack_tree_layout(tree, id) : NULL;
	size_t count;

	if (!layout || map_get(&tree->live_layouts, (uintptr_t)layout))
		return false;
	for (const struct layout_object *object = layout_objects(layout, &count); count--; object++)
		if (object->image && !map_get(&tree->live_images, (uintptr_t)object->image))
			return true;
	map_put(&tree->live_layouts, (uintptr_t)layout, tree);
	return false;
}

void stack_tree_finish_trim(struct stack_tree *tree)
{
	for (uint32_t id = 1; id < tree->trimmed_nodes; id++) {
		if (!stack_tree_is_outdated(tree, id))
			continue;
		struct node node = node_at(tree, id);

		/* The agent also ends a stack at a node whose slots are all taken. JIT code is
		 * named now, since its perf map may not outlast its process. */
		if (node.ends_stack || node.slots[STACK_NODE_SLOTS - 1]) {
			report_stack named = stack_tree_frames(tree, id, false);

			report_stack_free(&named);
		}
		pthread_mutex_lock(&tree->lock);
		tree->nodes.items[id].layout = NULL;
		pthread_mutex_unlock(&tree->lock);
		layout_release(node.layout);
	}
	map_free(&tree->live_images);
	map_free(&tree->live_layouts);
	stack_table_trim(tree->table);
}

/* ---- After the daemon was killed ---- */

struct saved_tree {
	size_t count;
	struct saved_node {
		uint64_t object; /* see fingerprint */
		int64_t pid;
	} nodes[];
};

/* It is the same wherever one file is loaded at one address, as in a process and its forks. */
static uint64_t fingerprint(const struct layout *layout, uint64_t addr)
{
	const struct layout_object *object = layout ? layout_find(layout, addr) : NULL;

	return object ? map_hash(&object->bias, sizeof(object->bias), object->inode) : 0;
}

void stack_tree_save(struct stack_tree *tree, struct buffer *out)
{
	pthread_mutex_lock(&tree->lock);
	buffer_add(out, &tree->nodes.count, sizeof(struct saved_tree));
	vec_foreach (node, &tree->nodes)
		buffer_add(out,
		           &(struct saved_node){fingerprint(node->layout, node->pc), node->pid},
		           sizeof(struct saved_node));
	pthread_mutex_unlock(&tree->lock);
}

static size_t depth_of(const struct stack_tree *tree, uint32_t id)
{
	size_t depth = 0;

	while ((id = tree->nodes.items[id].parent) && depth < STACK_TREE_DEPTH)
		depth++;
	return depth;
}

bool stack_tree_restore(struct stack_tree *tree, const void *saved, pid_t first_pid, bool is_alone,
                        stack_tree_layout_finder *find_layout, void *context)
{
	const struct saved_tree *known = saved;
	struct layout *first_layout = find_layout(context, first_pid);

	for (uint32_t i = 1; first_layout && i < STACK_NODE_LIMIT; i++) {
		struct shared_key key = tree->shared->table.entries[i].key;
		bool is_known = i < known->count;

		if (!is_known && !key.wide)
			break;
		pid_t pid = is_known ? (pid_t)known->nodes[i].pid : first_pid;
		struct layout *layout = find_layout(context, pid) ?: first_layout;
		bool is_sure = is_known ? fingerprint(layout, key.wide) == known->nodes[i].object
		                        : is_alone;

		if (!is_sure || stack_node_parent(key.narrow) >= i)
			return false;
		vec_push(&tree->nodes, (struct node){.pc = key.wide,
		                                     .parent = stack_node_parent(key.narrow),
		                                     .pid = pid,
		                                     .layout = layout_retain(layout)});
		vec_last(&tree->nodes)->is_cut = depth_of(tree, i) == STACK_TREE_DEPTH;
	}
	return first_layout;
}
