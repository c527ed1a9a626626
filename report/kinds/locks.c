/* How the figures of `sonde locks` are saved, sorted, merged and subtracted. */
#include "report/kinds/locks.h"

#include <string.h>

#include "base/mem.h"
#include "base/strings.h"
#include "report/fields.h"

bool report_lock_only_waits(const struct report_lock *lock)
{
	static const char *const kinds[] = {"futex", "java", "gil", "go", "kernel-", NULL};

	return lock->kind && starts_with_any(lock->kind, kinds);
}

bool report_lock_is_named_by_waiter(const struct report_lock *lock)
{
	return lock->address && lock->kind && starts_with(lock->kind, "kernel-") &&
	       starts_with(lock->name, "0x");
}

static bool is_lock_function(const char *name)
{
	static const char *const parts[] = {"mutex_",    "rwsem_",     "spin_lock",   "_raw_",
	                                    "down_read", "down_write", "__down",      "queued_",
	                                    "rwbase_",   "_slowpath",  "dec_and_lock"};

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (strstr(name, parts[i]))
			return true;
	return strcmp(name, "down" KERNEL_MARK) == 0;
}

char *report_lock_kernel_user(const report_stack *stack)
{
	vec_foreach (frame, stack) {
		const char *mark = strstr(frame->name, KERNEL_MARK);

		if (mark && !is_lock_function(frame->name))
			return mem_strndup(frame->name, (size_t)(mark - frame->name));
	}
	return NULL;
}

uint64_t report_lock_percentile(const struct histogram *histogram, uint64_t max_ns, double percent)
{
	uint64_t ns = histogram_percentile(histogram, percent);

	return max_ns ? MIN_OF(ns, max_ns) : ns;
}

static int compare_blames(const void *left, const void *right)
{
	const struct report_blame *a = left, *b = right;

	return COMPARE(b->wait_ns, a->wait_ns) ?: report_compare_stacks(&a->stack, &b->stack);
}

#define RECORD struct report_blame
static const struct field blame_fields[] = {
        FIELD(stack, STACK, REQUIRED, .key = KEY_NAME),
        FIELD(count, COUNT, REQUIRED, SUM),
        FIELD(wait_ns, COUNT, REQUIRED, SUM),
};
static const struct schema blame_schema =
        SCHEMA(blame_fields, .compare = compare_blames, .drops_idle = true);
#undef RECORD

static int compare_locks(const void *left, const void *right)
{
	const struct report_lock *a = left, *b = right;

	return COMPARE(b->wait_ns, a->wait_ns) ?: COMPARE(b->contentions, a->contentions)
	       ?: COMPARE(b->acquisitions, a->acquisitions) ?: report_compare_text(a->name, b->name)
	       ?: COMPARE(a->address, b->address);
}

static void narrow_lock(void *record, const void *earlier)
{
	const struct report_lock *then = earlier;
	struct report_lock *now = record;

	schema_narrow(&now->max_wait_ns, then->max_wait_ns, &now->wait_histogram, true);
	schema_narrow(&now->max_hold_ns, then->max_hold_ns, &now->hold_histogram, true);
}

static bool name_may_differ(const void *lock)
{
	return report_lock_is_named_by_waiter(lock);
}

#define RECORD struct report_lock
static const struct field lock_fields[] = {
        FIELD(name, STRING, REQUIRED, .key = KEY_NAME, .may_differ = name_may_differ),
        FIELD(address, ADDRESS, ALWAYS, .key = KEY_EXACTLY),
        FIELD(pid, ID, .key = KEY_EXACTLY),
        FIELD(kind, STRING, ALWAYS, .key = KEY_NAME),
        FIELD(first_used, STRING),
        FIELD(acquisitions, COUNT, REQUIRED, SUM),
        FIELD(contentions, COUNT, REQUIRED, SUM),
        FIELD(failures, COUNT, SUM),
        FIELD(wait_ns, COUNT, REQUIRED, SUM),
        FIELD(hold_ns, COUNT, REQUIRED, SUM),
        FIELD(max_wait_ns, COUNT, MAXIMUM),
        FIELD(max_hold_ns, COUNT, MAXIMUM),
        FIELD(wait_histogram, HISTOGRAM, ALWAYS, SUM),
        FIELD(hold_histogram, HISTOGRAM, ALWAYS, SUM),
        FIELD(waiters, LIST, ALWAYS, SUM, .items = &blame_schema),
        FIELD(holders, LIST, ALWAYS, SUM, .items = &blame_schema),
        FIELD(waiting_now, COUNT),
        FIELD(held_by, ID),
};
const struct schema report_lock_schema = SCHEMA(lock_fields, .compare = compare_locks,
                                                .after_subtract = narrow_lock, .drops_idle = true);
#undef RECORD

static int compare_conditions(const void *left, const void *right)
{
	const struct report_condition *a = left, *b = right;

	return COMPARE(b->wait_ns, a->wait_ns) ?: report_compare_text(a->name, b->name);
}

#define RECORD struct report_condition
static const struct field condition_fields[] = {
        FIELD(name, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(address, ADDRESS, ALWAYS, .key = KEY_EXACTLY),
        FIELD(pid, ID, .key = KEY_EXACTLY),
        FIELD(waits, COUNT, REQUIRED, SUM),
        FIELD(wait_ns, COUNT, REQUIRED, SUM),
        FIELD(wait_histogram, HISTOGRAM, ALWAYS, SUM),
        FIELD(waiters, LIST, ALWAYS, SUM, .items = &blame_schema),
};
static const struct schema condition_schema =
        SCHEMA(condition_fields, .compare = compare_conditions, .drops_idle = true);
#undef RECORD

static int compare_episodes(const void *left, const void *right)
{
	const struct report_episode *a = left, *b = right;

	return COMPARE(a->start_unix_ns, b->start_unix_ns) ?: COMPARE(a->tid, b->tid);
}

#define RECORD struct report_episode
static const struct field episode_fields[] = {
        FIELD(lock, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(pid, ID),
        FIELD(tid, ID, ALWAYS, .key = KEY_NAME),
        FIELD(holding, FLAG, ALWAYS, .key = KEY_NAME),
        FIELD(start_unix_ns, COUNT, REQUIRED, .key = KEY_NAME),
        FIELD(duration_ns, COUNT, REQUIRED),
        FIELD(stack, STACK),
};
static const struct schema episode_schema = SCHEMA(episode_fields, .compare = compare_episodes);
#undef RECORD

#define RECORD struct report_deadlock_thread
static const struct field deadlock_thread_fields[] = {
        FIELD(tid, ID, REQUIRED), FIELD(waits_for, STRING, ALWAYS), FIELD(holds, STRINGS, ALWAYS),
        FIELD(wait_ns, COUNT),    FIELD(stack, STACK, ALWAYS),
};
static const struct schema deadlock_thread_schema = SCHEMA(deadlock_thread_fields);
#undef RECORD

#define RECORD struct report_deadlock
static const struct field deadlock_fields[] = {
        FIELD(threads, LIST, REQUIRED, .items = &deadlock_thread_schema),
};
static const struct schema deadlock_schema = SCHEMA(deadlock_fields);
#undef RECORD

#define RECORD struct report_order_warning
static const struct field order_warning_fields[] = {
        FIELD(first, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(second, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(stack, STACK, ALWAYS),
        FIELD(reverse_stack, STACK, ALWAYS),
};
static const struct schema order_warning_schema = SCHEMA(order_warning_fields);
#undef RECORD

#define RECORD struct report_locks
static const struct field locks_fields[] = {
        FIELD(lock_events, COUNT, SUM, ALWAYS),
        FIELD(lock_events_recorded, COUNT, SUM, ALWAYS),
        FIELD(locks_seen, COUNT, MAXIMUM),
        FIELD(locks, LIST, SUM, .items = &report_lock_schema, ALWAYS),
        FIELD(conditions, LIST, SUM, .items = &condition_schema, ALWAYS),
        FIELD(deadlocks, LIST, .items = &deadlock_schema, ALWAYS),
        FIELD(order_warnings, LIST, SUM, .items = &order_warning_schema, ALWAYS),
        FIELD(episodes, LIST, .rule = RULE_EVENTS, .items = &episode_schema, ALWAYS),
};
const struct schema report_locks_schema = SCHEMA(locks_fields);
