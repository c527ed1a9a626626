#include "ui/top/state/tree.h"

#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/text/page.h"

enum {
	HOT_PARTS = 5,         /* the hot spot is in a callee that has this part of all the work */
	DOMINANT_PERCENT = 90, /* a state with this share goes without a figure */
};

/* ---- Building ---- */

struct build {
	struct tree *tree;
	const struct threads *threads;
	report_frames reversed;
};

static bool passes_filter(const struct tree *tree, const report_stack *stack)
{
	vec_foreach (frame, stack)
		if (input_matches(&tree->filter, frame->name))
			return true;
	return false;
}

/* How many of the innermost frames are within the focus; 0 if the sample is outside it. An inverted
 * tree begins at the innermost call instead, and *first is then that frame. */
static size_t frames_in_focus(const struct tree *tree, const report_stack *stack, size_t *first)
{
	size_t count = tree->focus ? 0 : stack->count;

	*first = 0;
	for (size_t i = 0; tree->focus && i < stack->count; i++) {
		if (strcmp(stack->items[i].name, tree->focus) != 0)
			continue;
		if (tree->inverted) {
			*first = i;
			return stack->count - i;
		}
		count = i + 1;
	}
	return count;
}

static void add_sample(const struct report_sample *sample, const struct sample_facts *facts,
                       void *context)
{
	struct build *build = context;
	struct tree *tree = build->tree;
	report_stack frames = doing_frames(sample);
	size_t first, count = frames_in_focus(tree, &frames, &first);

	if (!count || (tree->tid && sample->tid != tree->tid) ||
	    (tree->filter.text[0] && !passes_filter(tree, &frames)))
		return;
	if (!tree->tid && !tree->shows_idle && threads_hide(build->threads, sample, facts->doing)) {
		tree->hidden = count_add(tree->hidden, sample->count);
		return;
	}

	report_stack part = {.items = frames.items + first, .count = count};
	struct doing_text doing = doing_text(sample, facts->doing);
	bool is_work =
	        facts->doing != DOING_NOTHING || tree->shows_idle || build->threads->are_all_idle;

	if (tree->inverted) {
		build->reversed.count = 0;
		while (count--)
			vec_push(&build->reversed, part.items[count]);
		part.items = build->reversed.items;
	}
	call_tree_add(&tree->calls,
	              &(struct weighted_stack){
	                      .leaf = doing.text,
	                      .stack = &part,
	                      .values = {[WEIGHT_WORK] = is_work ? sample->count : 0,
	                                 [WEIGHT_ALL] = sample->count,
	                                 [WEIGHT_RUNNING] = sample->waiting ? 0 : sample->count}});
}

/* Work comes before waiting for work. `old` has the nodes whose order is to be kept, by key. */
static void sort_nodes(struct tree *tree, const struct map *old)
{
	vec_foreach (node, &tree->calls.nodes) {
		uint64_t key = map_hash(node->frame.name, strlen(node->frame.name),
		                        tree->keys.count ? tree->keys.items[node->parent] : 0);
		const struct call_node *before = map_get(old, key);

		vec_push(&tree->keys, key);
		if (old->count)
			node->total[WEIGHT_ORDER] = before ? before->total[WEIGHT_ORDER] : 0;
		else if (node->total[WEIGHT_WORK])
			node->total[WEIGHT_ORDER] = count_add(node->total[WEIGHT_WORK], UINT32_MAX);
		else
			node->total[WEIGHT_ORDER] = node->total[WEIGHT_ALL];
	}
	call_tree_sort(&tree->calls, WEIGHT_ORDER);
}

static uint32_t busiest_child(const struct tree *tree, uint32_t node)
{
	uint32_t busiest = CALL_ROOT;

	tree_foreach_child (child, tree, node)
		if (!busiest || tree_node(tree, child)->total[WEIGHT_WORK] >
		                        tree_node(tree, busiest)->total[WEIGHT_WORK])
			busiest = child;
	return busiest;
}

/* How much a frame tells the user. A function with no name, or one that only waits, tells least.
 */
static int interest_of(const struct tree *tree, uint32_t id)
{
	const struct call_node *node = tree_node(tree, id);

	if (frame_is_own(&node->frame))
		return 2;
	return frame_is_telling(&node->frame) &&
	       (node->total[WEIGHT_RUNNING] || busiest_child(tree, id));
}

/* The innermost of the most interesting frames on the path that has the most work. */
static uint32_t hot_spot(const struct tree *tree)
{
	uint32_t spot = busiest_child(tree, CALL_ROOT);

	for (uint32_t node = spot, child; !tree->inverted && (child = busiest_child(tree, node));
	     node = child) {
		if (tree_node(tree, child)->total[WEIGHT_WORK] <
		    tree_node(tree, CALL_ROOT)->total[WEIGHT_WORK] / HOT_PARTS)
			break;
		if (interest_of(tree, child) >= interest_of(tree, spot))
			spot = child;
	}
	return spot;
}

static uint32_t find_key(const struct tree *tree, uint64_t key)
{
	for (uint32_t id = 1; id < tree->keys.count; id++)
		if (tree->keys.items[id] == key && !tree_node(tree, id)->is_leaf)
			return id;
	return CALL_ROOT;
}

/* The cursor's node, or else the nearest of its callers that is still there. */
static uint32_t find_cursor(const struct tree *tree, const struct tree *old)
{
	uint32_t found = find_key(tree, old->wanted_key);

	for (uint32_t node = old->cursor; node && !found; node = tree_node(old, node)->parent)
		found = find_key(tree, old->keys.items[node]);
	return found;
}

void tree_build(struct tree *tree, const struct tree_source *source)
{
	struct build build = {.tree = tree, .threads = source->threads};
	struct tree old = *tree;
	struct map old_nodes = {0};

	tree->calls = (struct call_tree){0};
	tree->keys = (address_vec){0};
	tree->hidden = tree->wanted_key = 0;
	call_tree_sort(&tree->calls, WEIGHT_ORDER); /* gives it a root */
	samples_visit(source->samples, source->window, add_sample, &build);
	for (size_t i = 0; source->keep_order && i < old.keys.count; i++)
		map_put(&old_nodes, old.keys.items[i], &old.calls.nodes.items[i]);
	sort_nodes(tree, &old_nodes);
	tree->cursor = (tree->moved ? find_cursor(tree, &old) : CALL_ROOT) ?: hot_spot(tree);
	map_free(&old_nodes);
	vec_free(&build.reversed);
	call_tree_free(&old.calls);
	vec_free(&old.keys);
}

void tree_free(struct tree *tree)
{
	call_tree_free(&tree->calls);
	vec_free(&tree->keys);
	free(tree->focus);
}

/* ---- Reading it ---- */

uint32_t tree_skip_leaves(const struct tree *tree, uint32_t node)
{
	while (node && tree_node(tree, node)->is_leaf)
		node = tree_node(tree, node)->next_sibling;
	return node;
}

const struct report_frame *tree_selected(const struct tree *tree)
{
	return tree->cursor ? &tree_node(tree, tree->cursor)->frame : NULL;
}

void tree_select(struct tree *tree, uint32_t node)
{
	tree->cursor = node ?: tree->cursor;
	tree->moved = tree->cursor;
}

bool tree_leads_to(const struct tree *tree, uint32_t node, uint32_t descendant)
{
	while (descendant > node)
		descendant = tree_node(tree, descendant)->parent;
	return descendant == node;
}

uint64_t tree_self(const struct tree *tree, uint32_t node)
{
	uint64_t self = tree_node(tree, node)->total[WEIGHT_ALL];

	if (tree->inverted)
		return tree_node(tree, node)->depth == 1 && !tree->focus ? self : 0;
	tree_foreach_child (child, tree, node)
		self = count_subtract(self, tree_node(tree, child)->total[WEIGHT_ALL]);
	return self;
}

char *tree_describe(const struct tree *tree, uint32_t node, bool only_self)
{
	uint32_t depth = tree_node(tree, node)->depth;
	uint64_t total = 0, most = 0;
	const char *state = "";
	struct dict states = {0};

	for (uint32_t at = tree_node(tree, node)->first_child; tree_node(tree, at)->depth > depth;
	     at = call_tree_next(&tree->calls, at, !only_self)) {
		const struct call_node *leaf = tree_node(tree, at);

		if (!leaf->is_leaf)
			continue;

		struct dict_entry *entry = dict_add(&states, dict_text(leaf->frame.name, 0));
		uint64_t count = count_add((uintptr_t)entry->value, leaf->total[WEIGHT_ALL]);

		entry->value = (void *)(uintptr_t)count;
		total = count_add(total, leaf->total[WEIGHT_ALL]);
		state = count > most ? leaf->frame.name : state;
		most = MAX_OF(most, count);
	}
	dict_free(&states);
	return 100 * (double)most >= DOMINANT_PERCENT * (double)total
	               ? mem_strdup(state)
	               : mem_printf("%s %s", share_of(most, total).text, state);
}

/* ---- Moving in it ---- */

static call_node_ids list_functions(const struct tree *tree, size_t *cursor)
{
	call_node_ids ids = {0};

	for (uint32_t at = CALL_ROOT; (at = call_tree_next(&tree->calls, at, true));) {
		if (at == tree->cursor)
			*cursor = ids.count;
		if (!tree_node(tree, at)->is_leaf)
			vec_push(&ids, at);
	}
	return ids;
}

/* While the text is being typed, the best match is the heaviest. */
bool tree_search(struct tree *tree, const struct input *text, int direction, size_t skip)
{
	size_t cursor = 0;
	call_node_ids ids = list_functions(tree, &cursor);
	uint32_t found = CALL_ROOT;

	for (size_t i = skip; i < ids.count + skip && ids.count && !(found && skip); i++) {
		size_t step = direction < 0 ? ids.count - i % ids.count : i;
		uint32_t id = ids.items[(cursor + step) % ids.count];

		if (input_matches(text, tree_node(tree, id)->frame.name) &&
		    (!found || tree_node(tree, id)->total[WEIGHT_ALL] >
		                       tree_node(tree, found)->total[WEIGHT_ALL]))
			found = id;
	}
	vec_free(&ids);
	tree_select(tree, found);
	return found;
}

struct thread_count {
	const char *name;
	struct map counts; /* by tid */
	uint64_t most;
	pid_t tid;
};

static void count_by_thread(const struct report_sample *sample, const struct sample_facts *facts,
                            void *context)
{
	struct thread_count *search = context;
	bool has_function = false;

	(void)facts;
	vec_foreach (frame, &sample->stack)
		has_function |= strcmp(frame->name, search->name) == 0;
	if (!has_function || !sample->tid)
		return;

	uint64_t *count = map_obtain(&search->counts, (uint64_t)sample->tid, sizeof(*count));

	*count = count_add(*count, sample->count);
	search->tid = *count > search->most ? sample->tid : search->tid;
	search->most = MAX_OF(search->most, *count);
}

pid_t tree_main_thread(const struct tree *tree, const struct samples *samples, enum window window)
{
	struct thread_count search = {.name = tree_node(tree, tree->cursor)->frame.name};

	samples_visit(samples, window, count_by_thread, &search);
	map_free_with_values(&search.counts);
	return search.tid;
}

static uint32_t beside(const struct tree *tree, bool rightwards, uint64_t least)
{
	size_t at = 0;
	call_node_ids ids = list_functions(tree, &at);
	uint32_t found = CALL_ROOT;

	while (!found && (rightwards ? ++at < ids.count : at-- > 0)) {
		const struct call_node *node = tree_node(tree, ids.items[at]);

		if (node->depth == tree_node(tree, tree->cursor)->depth &&
		    node->total[WEIGHT_ALL] >= least)
			found = ids.items[at];
	}
	vec_free(&ids);
	return found;
}

void tree_step(struct tree *tree, enum action action, uint64_t least)
{
	enum {
		PAGE = 8
	};
	bool is_down = (action - ACTION_UP) % 2;
	size_t steps = action >= ACTION_FIRST ? tree->calls.nodes.count
	               : action > ACTION_DOWN ? PAGE
	                                      : 1;

	if (!keys_is_motion(action)) {
		tree_select(tree, beside(tree, action == ACTION_EXPAND, least));
		return;
	}
	for (uint32_t before = CALL_ROOT; steps-- && tree->cursor != before;) {
		before = tree->cursor;
		tree_select(tree, is_down ? busiest_child(tree, before)
		                          : tree_node(tree, before)->parent);
	}
}
