#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "report/call_tree.h"

/* Each letter of `path` is a function, from the top. The stack is gone when this returns. */
static uint32_t add(struct call_tree *tree, const char *path, const char *location, uint64_t first,
                    uint64_t second)
{
	report_stack stack = {0};

	for (size_t i = strlen(path); i--;)
		report_stack_push(&stack, (char[]){path[i], '\0'}, location);

	uint32_t id = call_tree_add(
	        tree, &(struct weighted_stack){.stack = &stack, .values = {first, second}});

	report_stack_free(&stack);
	return id;
}

static void expect_outline(const struct call_tree *tree, uint64_t least, const char *expected)
{
	call_node_ids ids = call_tree_outline(tree, least);
	struct buffer text = {0};

	vec_foreach (id, &ids)
		buffer_printf(&text, "%u%s ", tree->nodes.items[*id].depth,
		              tree->nodes.items[*id].frame.name);
	assert_string_equal(buffer_text(&text), expected);
	buffer_free(&text);
	vec_free(&ids);
}

static void nodes_keep_their_ids_and_sort_by_any_value(void **state)
{
	struct call_tree tree = {0};
	uint32_t first = add(&tree, "mab", NULL, 1, 9);

	(void)state;
	add(&tree, "mcc", NULL, 5, 0);
	add(&tree, "t", NULL, 3, 0);
	call_tree_sort(&tree, 0);
	expect_outline(&tree, 1, "1m 2c 3c 2a 3b 1t ");
	expect_outline(&tree, 3, "1m 2c 3c 1t ");
	assert_int_equal(add(&tree, "mab", NULL, 1, 0), first);
	call_tree_sort(&tree, 1);
	expect_outline(&tree, 1, "1m 2a 3b 2c 3c 1t ");
	assert_int_equal(tree.nodes.items[first].self[0], 2);
	assert_int_equal(tree.nodes.items[CALL_ROOT].total[0], 10);
	call_tree_free(&tree);
}

static void a_node_has_the_line_with_most_of_its_weight(void **state)
{
	struct call_tree tree = {0};

	(void)state;
	add(&tree, "f", "a.c:7", 3, 0);
	add(&tree, "f", "a.c:1", 4, 0);
	add(&tree, "f", "a.c:7", 3, 0);

	uint32_t id = add(&tree, "f", "a.c:2", 1, 0);

	assert_int_equal(tree.nodes.items[id].frame.line, 7);
	assert_string_equal(tree.nodes.items[id].frame.file, "a.c");
	call_tree_free(&tree);
}

static void a_tree_of_nothing_has_an_empty_outline(void **state)
{
	struct call_tree tree = {0};

	(void)state;
	call_tree_sort(&tree, 0);
	expect_outline(&tree, 0, "");
	call_tree_free(&tree);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(nodes_keep_their_ids_and_sort_by_any_value),
	        cmocka_unit_test(a_node_has_the_line_with_most_of_its_weight),
	        cmocka_unit_test(a_tree_of_nothing_has_an_empty_outline),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
