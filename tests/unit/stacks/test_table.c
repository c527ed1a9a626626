/* Interns and names made-up stacks of this program's own functions. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/mem.h"
#include "stacks/table.h"
#include "stacks/tree.h"
#include "tracer/proc/layout.h"

#define FUNCTION(name)                                                                             \
	static const char *name(void)                                                              \
	{                                                                                          \
		return #name;                                                                      \
	}

FUNCTION(leaf)
FUNCTION(branch)
FUNCTION(trunk)

#define IN(function) ((uintptr_t)(function) + 1)

enum {
	LIBRARY_ROOM = 64 << 20
};

static uint32_t intern(struct stack_table *table, struct layout *layout, uint64_t inner,
                       uint64_t outer)
{
	struct unwind_frame frames[] = {{.pc = inner}, {.pc = outer, .is_return = true}};

	return stack_intern(table,
	                    &(struct stack){getpid(), layout, frames, .depth = outer ? 2 : 1});
}

/* Frees the frames. */
static void expect_frames(report_stack frames, const char *inner, const char *outer)
{
	assert_int_equal(frames.count, !!inner + !!outer);
	if (inner)
		assert_string_equal(frames.items[0].name, inner);
	if (outer)
		assert_string_equal(frames.items[1].name, outer);
	report_stack_free(&frames);
}

static void equal_stacks_share_an_id(void **state)
{
	struct stack_table *table = stack_table_create(STACK_BY_ADDRESS, SIZE_MAX);
	struct layout *layout = layout_read(getpid(), NULL), *later = layout_read(getpid(), NULL);
	uint32_t id = intern(table, layout, IN(leaf), IN(trunk));

	(void)state;
	assert_int_equal(intern(table, later, IN(leaf), IN(trunk)), id);
	assert_int_not_equal(intern(table, layout, IN(leaf) + 1, IN(trunk)), id);
	assert_int_not_equal(intern(table, layout, IN(leaf), IN(branch)), id);
	assert_int_not_equal(intern(table, layout, IN(leaf), 0), id);
	expect_frames(stack_frames(table, id, false), "leaf", "trunk");
	layout_release(layout);
	layout_release(later);
	stack_table_free(table);
}

static void a_function_can_be_one_frame(void **state)
{
	struct stack_table *table = stack_table_create(STACK_BY_FUNCTION, SIZE_MAX);
	struct layout *layout = layout_read(getpid(), NULL);
	uint32_t id = intern(table, layout, IN(leaf), 8);

	(void)state;
	assert_int_equal(intern(table, layout, IN(leaf) + 1, 8), id);
	expect_frames(stack_frames(table, id, false), "leaf", "[unknown]");
	layout_release(layout);
	stack_table_free(table);
}

static void a_full_table_still_knows_its_stacks(void **state)
{
	struct stack_table *table = stack_table_create(STACK_BY_ADDRESS, 64 << 10);
	struct layout *layout = layout_read(getpid(), NULL);
	uint32_t first = intern(table, layout, IN(leaf), IN(trunk));
	uint64_t count = 1;

	(void)state;
	while (count < 1000 && intern(table, layout, IN(leaf), count))
		count++;
	assert_in_range(count, 50, 999);
	assert_int_equal(intern(table, layout, IN(leaf), IN(trunk)), first);
	expect_frames(stack_frames(table, 0, false), NULL, NULL);
	layout_release(layout);
	stack_table_free(table);
}

/* Puts a file's code where a loader would, but at an address of the test's choice. */
static struct layout *load_at(void *base, const void *function_in_file)
{
	Dl_info file;

	assert_true(dladdr(function_in_file, &file));
	int fd = open(function_in_file == leaf ? "/proc/self/exe" : file.dli_fname, O_RDONLY);

	assert_ptr_equal(
	        mmap(base, LIBRARY_ROOM, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, 0),
	        base);
	close(fd);
	return layout_read(getpid(), NULL);
}

static uint64_t leaf_loaded_at(const void *base)
{
	Dl_info program;

	assert_true(dladdr(leaf, &program));
	return IN(leaf) - (uintptr_t)program.dli_fbase + (uintptr_t)base;
}

static void *reserve_room(void)
{
	return mmap(NULL, LIBRARY_ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void an_address_means_what_was_loaded_there(void **state)
{
	struct stack_table *table = stack_table_create(STACK_BY_ADDRESS, SIZE_MAX);
	void *base = reserve_room();
	struct layout *before = load_at(base, leaf), *after = load_at(base, cmocka_set_test_filter);
	uint32_t id = intern(table, before, leaf_loaded_at(base), 0);

	(void)state;
	assert_int_equal(intern(table, after, IN(leaf), 0), id);
	assert_int_not_equal(intern(table, after, leaf_loaded_at(base), 0), id);
	expect_frames(stack_frames(table, id, false), "leaf", NULL);
	layout_release(before);
	layout_release(after);
	munmap(base, LIBRARY_ROOM);
	stack_table_free(table);
}

static void names_outlast_their_files(void **state)
{
	struct stack_table *table = stack_table_create(STACK_BY_ADDRESS, SIZE_MAX);
	struct layout *layout = layout_read(getpid(), NULL);
	uint32_t id = intern(table, layout, IN(leaf), 0);

	(void)state;
	stack_table_trim(table);
	assert_non_null(stack_place(table, id, 0)->image);
	assert_null(stack_place(table, id, 0)->name);
	layout_release(layout);
	stack_table_trim(table);
	assert_null(stack_place(table, id, 0)->image);
	report_stack frames = stack_frames(table, id, true);

	assert_non_null(strstr(frames.items[0].file, "test_table.c"));
	expect_frames(frames, "leaf", NULL);
	stack_table_free(table);
}

static void show_all(void *context, struct stack *stack, uint64_t origin)
{
	(void)context, (void)stack, (void)origin;
}

/* Adds a stack whose two return addresses are next to each other. */
static uint32_t add(struct stack_tree *tree, struct layout *layout, uint64_t program,
                    uint64_t outer)
{
	const uint64_t words[] = {IN(leaf), outer}, sp = 1 << 20;
	struct stack_copy copy = {.start = sp, .bytes = (const void *)words, .size = sizeof(words)};
	struct unwind_frame frames[] = {
	        {words[0], sp + CALL_PUSH_SIZE, .is_return = true},
	        {words[1], sp + sizeof(words[0]) + CALL_PUSH_SIZE, .is_return = true}};

	return stack_tree_add(tree, &copy, &(struct stack){getpid(), layout, frames, .depth = 2},
	                      (struct stack_question){.program = program}, 0);
}

static void the_tree_names_only_the_ids_that_it_gave(void **state)
{
	struct stack_nodes *shared = mem_zalloc(sizeof(*shared));
	struct stack_tree *tree = stack_tree_create(shared, show_all, NULL);
	struct layout *layout = layout_read(getpid(), NULL);
	uint32_t id = add(tree, layout, 1, IN(trunk));

	(void)state;
	assert_int_equal(add(tree, layout, 1, IN(trunk)), id);
	assert_int_not_equal(add(tree, layout, 1, IN(branch)), id);
	assert_int_not_equal(add(tree, layout, 2, IN(trunk)), id);
	memset(shared->table.entries, 0xff, 100 * sizeof(shared->table.entries[0]));
	expect_frames(stack_tree_frames(tree, id, false), "leaf", "trunk");
	expect_frames(stack_tree_frames(tree, UINT32_MAX, false), NULL, NULL);
	layout_release(layout);
	stack_tree_free(tree);
	free(shared);
}

static void the_tree_lets_go_of_ended_processes(void **state)
{
	struct stack_nodes *shared = mem_zalloc(sizeof(*shared));
	struct stack_tree *tree = stack_tree_create(shared, show_all, NULL);
	struct image *program = NULL;
	uint32_t id = 0;

	(void)state;
	for (uint64_t process = 1; process < 100 && !stack_tree_begin_trim(tree); process++) {
		struct layout *layout = layout_read(getpid(), NULL);

		id = add(tree, layout, process, IN(trunk));
		program = layout_find(layout, IN(leaf))->image;
		layout_release(layout);
	}
	assert_true(stack_tree_is_outdated(tree, id));
	assert_true(image_is_in_use(program));
	stack_tree_finish_trim(tree);
	assert_false(image_is_in_use(program));
	assert_null(stack_tree_layout(tree, id));
	expect_frames(stack_tree_frames(tree, id, false), "leaf", "trunk");
	stack_tree_free(tree);
	free(shared);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(equal_stacks_share_an_id),
	        cmocka_unit_test(a_function_can_be_one_frame),
	        cmocka_unit_test(a_full_table_still_knows_its_stacks),
	        cmocka_unit_test(an_address_means_what_was_loaded_there),
	        cmocka_unit_test(names_outlast_their_files),
	        cmocka_unit_test(the_tree_names_only_the_ids_that_it_gave),
	        cmocka_unit_test(the_tree_lets_go_of_ended_processes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
