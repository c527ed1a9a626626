/* The journal, on plain bytes of this process's own memory. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>
#include <unistd.h>

#include "breakpoints/patch/journal.h"
#include "tracer/memory.h"

static struct memory memory;

static struct journal_record patch(const char *at, const char *original, const char *patched,
                                   uint8_t rank)
{
	struct journal_record record = {.addr = (uintptr_t)at,
	                                .kind = RECORD_PATCH,
	                                .size = (uint8_t)strlen(patched),
	                                .rank = rank};

	memcpy(record.original, original, record.size);
	memcpy(record.patched, patched, record.size);
	return record;
}

static void apply(const record_vec *records)
{
	uint32_t *order = records_order(records);

	records_apply(records, order, &memory);
	free(order);
}

static void test_patches_go_in_and_come_out(void **state)
{
	char text[] = "abcdefghij";
	record_vec records = {0};

	(void)state;
	vec_push(&records, patch(text + 6, "ghi", "XYZ", 1));
	vec_push(&records, (struct journal_record){.kind = RECORD_FREE});
	vec_push(&records, patch(text + 1, "b", "!", 1));
	apply(&records);
	assert_string_equal(text, "a!cdefXYZj");
	assert_true(records_undo(&records, &memory));
	assert_string_equal(text, "abcdefghij");
	vec_free(&records);
}

static void test_bytes_that_others_changed_are_left_alone(void **state)
{
	char text[] = "ab?def";
	record_vec records = {0};

	(void)state;
	vec_push(&records, patch(text, "abc", "ABC", 1));
	vec_push(&records, patch(text + 3, "de", "DE", 1));
	vec_push(&records, patch(text + 5, "f", "F", 1));
	apply(&records);
	assert_string_equal(text, "ab?DEF");
	text[4] = '?';
	assert_true(records_undo(&records, &memory));
	assert_string_equal(text, "ab?D?f");
	vec_free(&records);
}

/* Each of these patches fits only over the one of the rank below. */
static void test_ranks_rise_going_in_and_fall_coming_out(void **state)
{
	char text[] = "a";
	record_vec records = {0};

	(void)state;
	vec_push(&records, patch(text, "b", "c", 1));
	vec_push(&records, patch(text, "c", "d", 2));
	vec_push(&records, patch(text, "a", "b", 0));
	apply(&records);
	assert_string_equal(text, "d");
	assert_true(records_undo(&records, &memory));
	assert_string_equal(text, "a");
	vec_free(&records);
}

static void test_a_patch_may_cross_pages(void **state)
{
	size_t page = (size_t)getpagesize();
	char *text = aligned_alloc(page, 2 * page);
	record_vec records = {0};

	(void)state;
	memset(text, '.', 2 * page);
	vec_push(&records, patch(text, ".", "<", 1));
	vec_push(&records, patch(text + page - 1, "....", "ABCD", 1));
	vec_push(&records, patch(text + page + 3, ".", ">", 1));
	apply(&records);
	assert_memory_equal(text, "<.", 2);
	assert_memory_equal(text + page - 2, ".ABCD>.", 7);
	vec_free(&records);
	free(text);
}

static void test_a_semaphore_never_falls_below_zero(void **state)
{
	uint16_t counts[] = {0, 7};
	record_vec records = {0};

	(void)state;
	for (size_t i = 0; i < 2; i++)
		vec_push(&records, (struct journal_record){.addr = (uintptr_t)&counts[i],
		                                           .kind = RECORD_SEMAPHORE});
	apply(&records);
	assert_true(counts[0] == 1 && counts[1] == 8);
	counts[0] = 0;
	assert_true(records_undo(&records, &memory));
	assert_true(counts[0] == 0 && counts[1] == 7);
	vec_free(&records);
}

static void add_trap(struct journal *journal, uint64_t addr)
{
	journal_add(journal,
	            &(struct journal_record){.addr = addr, .value = 1, .kind = RECORD_PATCH});
}

static void test_a_shared_journal_is_copied_when_it_changes(void **state)
{
	struct journal parent = {0}, child;

	(void)state;
	add_trap(&parent, 0x10);
	journal_share(&child, &parent);
	journal_remove(&child, 0x10);
	add_trap(&child, 0x20);
	add_trap(&child, 0x30);
	assert_true(journal_find(&parent, 0x10) && !journal_find(&parent, 0x20));
	assert_true(!journal_find(&child, 0x10) && journal_find(&child, 0x20));
	assert_true(parent.traps == 1 && child.traps == 2);
	journal_free(&parent);
	journal_free(&child);
}

static void test_the_target_gets_what_has_changed(void **state)
{
	struct journal_record written[3] = {0};
	struct agent_config config = {.journal = written};
	uint64_t agent = (uintptr_t)&config - CONFIG_AT;
	struct journal journal = {0};

	(void)state;
	add_trap(&journal, 0x10);
	add_trap(&journal, 0x20);
	assert_true(journal_write_ahead(&journal, &memory, &config));
	assert_true(written[1].addr == 0x20 && config.journal_count == 0);
	assert_true(journal_flush(&journal, &memory, agent, &config));
	assert_int_equal(config.journal_count, 2);

	journal_remove(&journal, 0x10);
	assert_true(journal_flush(&journal, &memory, agent, &config));
	assert_true(written[0].kind == RECORD_FREE && written[1].addr == 0x20);

	/* A place that the target already counts is not written ahead of the flush. */
	add_trap(&journal, 0x30);
	assert_true(journal_write_ahead(&journal, &memory, &config));
	assert_int_equal(written[0].kind, RECORD_FREE);
	assert_true(journal_flush(&journal, &memory, agent, &config));
	assert_true(written[0].addr == 0x30 && config.journal_count == 2);
	journal_free(&journal);
}

static int open_memory(void **state)
{
	(void)state;
	return !memory_open(&memory, getpid());
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(test_patches_go_in_and_come_out),
	        cmocka_unit_test(test_bytes_that_others_changed_are_left_alone),
	        cmocka_unit_test(test_ranks_rise_going_in_and_fall_coming_out),
	        cmocka_unit_test(test_a_patch_may_cross_pages),
	        cmocka_unit_test(test_a_semaphore_never_falls_below_zero),
	        cmocka_unit_test(test_a_shared_journal_is_copied_when_it_changes),
	        cmocka_unit_test(test_the_target_gets_what_has_changed),
	};

	return cmocka_run_group_tests(tests, open_memory, NULL);
}
