/* plockstat: the events of pthread mutexes, spinlocks and rwlocks, with DTrace's names. */
#include "agent/consumers/plockstat.h"
#include "analyses/locks/functions.h"
#include "analyses/script/provider.h"
#include "base/error.h"
#include "stats/lock_tables.h"

static const struct event_name {
	const char *name, *arguments;
	enum lock_kind kind;
	enum plockstat_event event;
} events[] = {
#define LOCK "(void *)arg0"
        {"mutex-acquire", LOCK ";(int)arg1;(int)arg2", LOCK_MUTEX, PLOCKSTAT_ACQUIRE},
        {"mutex-release", LOCK ";(int)arg1", LOCK_MUTEX, PLOCKSTAT_RELEASE},
        {"mutex-block", LOCK, LOCK_MUTEX, PLOCKSTAT_BLOCK},
        {"mutex-blocked", LOCK ";(int)arg1", LOCK_MUTEX, PLOCKSTAT_BLOCKED},
        {"mutex-error", LOCK ";(int)arg1", LOCK_MUTEX, PLOCKSTAT_ERROR},
        {"mutex-acquire", LOCK ";(int)arg1;(int)arg2", LOCK_SPINLOCK, PLOCKSTAT_ACQUIRE},
        {"mutex-release", LOCK ";(int)arg1", LOCK_SPINLOCK, PLOCKSTAT_RELEASE},
        {"mutex-spin", LOCK, LOCK_SPINLOCK, PLOCKSTAT_BLOCK},
        {"mutex-spun", LOCK ";(int)arg1;(int)arg2", LOCK_SPINLOCK, PLOCKSTAT_BLOCKED},
        {"rw-acquire", LOCK ";(int)arg1", LOCK_RWLOCK, PLOCKSTAT_ACQUIRE},
        {"rw-release", LOCK ";(int)arg1", LOCK_RWLOCK, PLOCKSTAT_RELEASE},
        {"rw-block", LOCK ";(int)arg1", LOCK_RWLOCK, PLOCKSTAT_BLOCK},
        {"rw-blocked", LOCK ";(int)arg1;(int)arg2", LOCK_RWLOCK, PLOCKSTAT_BLOCKED},
        {"rw-error", LOCK ";(int)arg1;(int)arg2", LOCK_RWLOCK, PLOCKSTAT_ERROR},
#undef LOCK
};

static bool can_happen(enum plockstat_event event, union lock_probe function)
{
	bool needs_wait = event == PLOCKSTAT_BLOCK || event == PLOCKSTAT_BLOCKED;

	if (function.action == ACTION_WAIT_FOR_CONDITION)
		return event == PLOCKSTAT_ACQUIRE || event == PLOCKSTAT_RELEASE;
	if (event == PLOCKSTAT_RELEASE)
		return function.action == ACTION_RELEASE;
	return function.action == ACTION_ACQUIRE && !(needs_wait && function.flags & CALL_TRY);
}

static void offer_event(struct search *search, const struct lock_function *function, size_t number)
{
	struct script_operand detail = {
	        .offset = (int64_t)plockstat_detail(events[number].event, function->probe.id)};
	struct probe probe = {.names = {NULL, NULL, function->name, events[number].name},
	                      .number = number,
	                      .code = {.addr = function->addr,
	                               .moment = ON_ENTRY,
	                               .condition = FIRES_FOR_LOCK,
	                               .operands = &detail,
	                               .operand_count = 1}};

	search_offer(search, &probe);
	probe.code.moment = ON_RETURN;
	if (function->probe.action != ACTION_RELEASE)
		search_offer(search, &probe);
}

/* A quick check, so that BEGIN and other descriptions with no provider do not cause a search of the
 * C library's symbols. */
static bool may_match(const struct search *search)
{
	for (size_t i = 0; i < ARRAY_SIZE(events); i++)
		if (search_matches(search, VM_NAME, events[i].name))
			return true;
	return *search->description->parts[VM_PROVIDER];
}

static void offer(struct search *search)
{
	const struct probe_object *object = search->object;
	lock_function_vec functions = {0};

	if (may_match(search) && (object->is_program || lock_functions_may_be_in(object->path)))
		lock_functions_find(object->image, &functions);
	vec_foreach (function, &functions)
		for (size_t i = 0; i < ARRAY_SIZE(events); i++)
			if (events[i].kind == function->probe.kind &&
			    can_happen(events[i].event, function->probe))
				offer_event(search, function, i);
	vec_free(&functions);
}

static const char *arguments(const struct probe *probe)
{
	return events[probe->number].arguments;
}

static const char *explain(const struct search *search, const probe_object_vec *objects,
                           struct error *err)
{
	(void)search;
	(void)objects;
	error_append(err, "; -l -n 'plockstat$target:::' lists the lock probes, which a static "
	                  "program has only if it keeps its symbols");
	return NULL;
}

const struct provider plockstat_provider = {
        .name = "plockstat", .offer_in_object = offer, .arguments = arguments, .explain = explain};
