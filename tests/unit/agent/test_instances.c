/* An instance that takes over a slot must meet nothing of the one that had it before. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/mem.h"
#include "breakpoints/patch/agent_mapping.h"

enum {
	FIRST = INSTANCE_SLOTS + 1,
	NEIGHBOUR = 2 * INSTANCE_SLOTS + 2,
	SUCCESSOR = 3 * INSTANCE_SLOTS + 1, /* in the slot that FIRST had */
};

static void a_root_is_seen_only_by_its_own_instance(void **state)
{
	static struct arena_thread thread;

	(void)state;
	thread_set_root(&thread, FIRST, 100);
	thread_set_root(&thread, NEIGHBOUR, 200);
	assert_int_equal(thread_root(&thread, FIRST), 100);
	assert_int_equal(thread_root(&thread, SUCCESSOR), 0);
	thread_set_root(&thread, SUCCESSOR, 300);
	assert_int_equal(thread_root(&thread, FIRST), 0);
	assert_int_equal(thread_root(&thread, SUCCESSOR), 300);
	assert_int_equal(thread_root(&thread, NEIGHBOUR), 200);
}

static void add_instance(struct agent_mapping *mapping, uint32_t id, uint64_t constant)
{
	agent_mapping_add_instance(mapping, &(struct instance){.id = id}, &constant,
	                           sizeof(constant));
}

static uint32_t add_site(struct agent_mapping *mapping, uint32_t id)
{
	struct site *site = mem_zalloc(sizeof(*site) + sizeof(site->consumers[0]));

	site->flags = SITE_GENERAL | SITE_FRAMELESS;
	site->consumers[site->consumer_count++] =
	        (struct site_consumer){{.kind = CONSUMER_LOCKS}, id};
	uint32_t offset = agent_mapping_add_site(mapping, site);

	free(site);
	return offset;
}

static const void *table_at(const struct agent_mapping *mapping, uint32_t offset)
{
	return mapping->tables.data + (offset - mapping->tables_inherited);
}

static uint64_t constant_seen_by(const struct agent_mapping *mapping, uint32_t offset)
{
	const struct site *site = table_at(mapping, offset);
	const struct instance *instance = table_at(mapping, site->consumers[0].instance);

	return instance->constants[0];
}

static void a_site_keeps_the_constants_of_its_own_instance(void **state)
{
	struct agent_mapping mapping = {0};

	(void)state;
	add_instance(&mapping, FIRST, 111);
	uint32_t old = add_site(&mapping, FIRST);

	add_instance(&mapping, SUCCESSOR, 333);
	assert_int_equal(constant_seen_by(&mapping, add_site(&mapping, SUCCESSOR)), 333);
	assert_int_equal(constant_seen_by(&mapping, old), 111);
	const struct site *late = table_at(&mapping, add_site(&mapping, FIRST));

	assert_int_equal(late->consumer_count, 0);
	assert_false(late->flags & SITE_FRAMELESS);
	agent_mapping_free(&mapping);
}

static void a_child_inherits_only_the_instances_that_were_written(void **state)
{
	struct agent_mapping parent = {0}, child;

	(void)state;
	add_instance(&parent, FIRST, 111);
	agent_mapping_confirm(&parent);
	add_instance(&parent, NEIGHBOUR, 222);
	agent_mapping_inherit(&child, &parent);
	add_instance(&child, FIRST, 111);
	assert_int_equal(child.tables.size, 0);
	add_instance(&child, NEIGHBOUR, 222);
	assert_int_equal(constant_seen_by(&child, add_site(&child, NEIGHBOUR)), 222);
	agent_mapping_free(&child);
	agent_mapping_free(&parent);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(a_root_is_seen_only_by_its_own_instance),
	        cmocka_unit_test(a_site_keeps_the_constants_of_its_own_instance),
	        cmocka_unit_test(a_child_inherits_only_the_instances_that_were_written),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
