/* All of a lock report but its rows: deadlocks, orders, the timeline, and what was left out. */
#include "analyses/locks/private.h"

#include "base/mem.h"
#include "base/text.h"
#include "report/kinds/locks.h"
#include "stats/lock_orders.h"
#include "symbols/lookup/pattern.h"

enum {
	ORDER_WARNINGS_MAX = 200,
	EPISODE_DEPTH = 4,

	/* The unit is the cost of one timed call, which the engine has measured on this machine. */
	EVENT_COST = 2,
	RECORDING_COST = 3, /* on top of that */
};

static report_stack copy_stack(struct lock_names *names, uint32_t stack)
{
	return report_stack_copy(lock_names_stack(names, stack));
}

static void add_deadlock(struct lock_names *names, const struct deadlock *deadlock,
                         struct report *report)
{
	struct report_deadlock cycle = {0};

	vec_foreach (member, &deadlock->members) {
		const struct lock_call *call = &member->waiter.call;
		struct report_deadlock_thread thread = {
		        .tid = member->waiter.shown_tid,
		        .waits_for = lock_names_lock(names, call->lock),
		        .wait_ns = count_subtract(deadlock->seen_ns, call->start_ns),
		        .stack = copy_stack(names, call->stack)};

		vec_foreach (held, &member->holds)
			vec_push(&thread.holds, lock_names_lock(names, *held));
		vec_push(&cycle.threads, thread);
	}
	vec_push(&report_locks(report)->deadlocks, cycle);
}

static bool is_pooled(struct lock_tables *tables, uint32_t lock)
{
	return shared_entry(tables->locks, lock)->flags & LOCK_POOLED;
}

static void add_order_warnings(struct lock_names *names, struct report *report)
{
	struct lock_tables *tables = names->locks->tables;
	uint32_t end = shared_table_end(tables->orders);

	for (uint32_t i = 1;
	     i < end && report_locks(report)->order_warnings.count < ORDER_WARNINGS_MAX; i++) {
		struct lock_order order = tables->orders.entries[i];
		uint32_t first = (uint32_t)(order.key.wide >> 32),
		         second = (uint32_t)order.key.wide;
		uint32_t reverse = shared_table_find(shared_table_of(tables->orders),
		                                     (uint64_t)second << 32 | first, 0);

		if (reverse <= i || is_pooled(tables, first) || is_pooled(tables, second) ||
		    lock_orders_exclude(&order, &tables->orders.entries[reverse]))
			continue;
		vec_push(&report_locks(report)->order_warnings,
		         (struct report_order_warning){
		                 .first = lock_names_lock(names, first),
		                 .second = lock_names_lock(names, second),
		                 .stack = copy_stack(names, order.stack),
		                 .reverse_stack =
		                         copy_stack(names, tables->orders.entries[reverse].stack)});
	}
	if (end == LOCK_ORDER_LIMIT)
		report_add_string(&report->notes,
		                  "Only the first %s pairs of locks were checked for their order.",
		                  text_count(LOCK_ORDER_LIMIT).text);
}

static void add_timeline(struct lock_names *names, struct report *report)
{
	struct locks *locks = names->locks;

	locks_drain_episodes(locks, true);
	report_add_loss(report, "timeline entries with no room; the totals are exact",
	                locks_lost_episodes(locks));
	vec_foreach (episode, &locks->episodes) {
		uint32_t lock = locks_shown_lock(locks, episode->lock);

		if (locks_shown_kind(locks, lock) == LOCK_CONDITION)
			continue;
		const report_stack *stack = lock_names_stack(names, episode->stack);
		struct report_episode entry = {.lock = lock_names_lock(names, lock),
		                               .pid = episode->pid,
		                               .tid = episode->tid,
		                               .holding = episode->holding != 0,
		                               .start_unix_ns =
		                                       locks->start_unix_ns + episode->start_ns,
		                               .duration_ns = episode->duration_ns};

		entry.stack = report_stack_top(stack, EPISODE_DEPTH);
		vec_push(&report_locks(report)->episodes, entry);
	}
}

struct event_counts {
	uint64_t all, recorded;
};

static struct event_counts count_events(const struct lock_tables *tables)
{
	uint32_t last = LOAD(tables->thread_count);
	struct event_counts counts = {0};

	for (uint32_t i = 1; i <= last && i < LOCK_THREAD_LIMIT; i++) {
		counts.recorded = count_add(counts.recorded, LOAD(tables->threads[i].recorded));
		counts.all = count_add(counts.all, LOAD(tables->threads[i].events));
	}
	return counts;
}

uint64_t locks_cost_ns(const struct locks *locks)
{
	struct event_counts counts = count_events(locks->tables);

	return (EVENT_COST * counts.all + RECORDING_COST * counts.recorded) *
	       engine_call_cost_ns(locks->engine);
}

static void add_counts(const struct locks *locks, struct report *report)
{
	static const char *const reasons[LOCK_LOSS_KINDS] = {
	        [LOCK_LOST_LOCKS] = "calls on locks past the limit of 1,048,575",
	        [LOCK_LOST_THREADS] = "lock calls by threads past the limit",
	        [LOCK_LOST_CALLS] = "lock calls nested too deep",
	        [LOCK_LOST_TALLIES] =
	                "stacks and histogram entries with no room; the totals are exact",
	};
	const struct lock_tables *tables = locks->tables;
	struct event_counts counts = count_events(tables);

	report_locks(report)->lock_events = counts.all;
	report_locks(report)->lock_events_recorded = counts.recorded;
	for (unsigned i = 0; i < LOCK_LOSS_KINDS; i++)
		report_add_loss(report, reasons[i], LOAD(tables->lost[i]));
	if (tables->stacks.is_full)
		report_add_string(&report->notes,
		                  "There were too many different stacks: later ones "
		                  "lack their outer frames.");
	if (shared_table_end(tables->quiet_tallies) == LOCK_QUIET_LIMIT)
		report_add_string(&report->notes,
		                  "There was no room for the hold-time histograms of "
		                  "some uncontended locks.");
}

static void add_probe_warnings(struct locks *locks, struct report *report)
{
	pthread_mutex_lock(&locks->mutex);
	vec_foreach (function, &locks->custom)
		if (!function->matched)
			report_add_string(&report->warnings, "no function matched '%s'",
			                  pattern_text(function->pattern));
	if (!locks->probed)
		report_add_string(&report->warnings, "%s", locks_none_found);
	if (locks->refusal)
		report_add_string(
		        &report->warnings,
		        "a lock function could not be probed, so its calls are missing: %s",
		        locks->refusal);
	if (locks->unplaced_lock)
		report_add_string(
		        &report->warnings,
		        "the compiler has rearranged the arguments of %s, so its first may "
		        "not be the lock; build with -g, or name a function that calls it",
		        locks->unplaced_lock);
	if (locks->has_traps)
		report_add_string(&report->notes,
		                  "Some lock functions were probed with traps, which "
		                  "lengthen holds and waits by tens of microseconds.");
	pthread_mutex_unlock(&locks->mutex);
}

static bool has_contention(const struct report *report)
{
	vec_foreach (lock, &report_locks(report)->locks)
		if (lock->contentions)
			return true;
	return false;
}

/* What the program may wait for that the report cannot show. */
static void add_blind_spots(struct locks *locks, struct report *report)
{
	pthread_mutex_lock(&locks->mutex);
	if (locks->has_unknown_go)
		report_add_string(
		        &report->warnings,
		        "waits for the mutexes of this version of Go are not seen, so this "
		        "report cannot rule them out");
	if (locks->has_go)
		report_add_string(&report->notes, "Waits on Go's channels are not counted; sonde "
		                                  "profile --wall shows where goroutines wait.");
	if (locks->has_stripped_java)
		report_add_string(&report->warnings,
		                  "libjvm.so has no symbols, so waits for Java's locks are listed "
		                  "with the conditions; install its debug symbols");
	if (locks->misses_futexes)
		report_add_string(&report->warnings,
		                  "a futex call has no room for probes, so its waits are missing");
	pthread_mutex_unlock(&locks->mutex);
	if (!has_contention(report))
		report_add_string(
		        &report->notes,
		        "sonde does not see a program's own spin locks, locks that it builds "
		        "on a condition variable, or file locks. --acquire and --release can "
		        "name their functions.");
}

void locks_give_name(struct locks *locks, uint32_t index, const char *name)
{
	pthread_mutex_lock(&locks->mutex);
	free(map_remove(&locks->given_names, index));
	map_put(&locks->given_names, index, mem_strdup(name));
	pthread_mutex_unlock(&locks->mutex);
}

static void keep_given_names(struct locks *locks)
{
	pthread_mutex_lock(&locks->mutex);
	map_foreach (entry, &locks->given_names) {
		free(map_remove(&locks->kept_names, entry->key));
		map_put(&locks->kept_names, entry->key, entry->value);
	}
	map_free(&locks->given_names);
	pthread_mutex_unlock(&locks->mutex);
}

void locks_report_accounts(struct lock_names *names, bool brief, struct report *report)
{
	keep_given_names(names->locks);
	add_counts(names->locks, report);
	locks_report_rows(names, brief, report);
	add_order_warnings(names, report);
}

void locks_report(struct locks *locks, bool brief, struct report *report)
{
	struct lock_names names = lock_names_begin(locks);

	locks_report_accounts(&names, brief, report);
	vec_foreach (deadlock, &locks->deadlocks)
		add_deadlock(&names, deadlock, report);
	if (!brief)
		add_timeline(&names, report);
	add_probe_warnings(locks, report);
	add_blind_spots(locks, report);
	lock_names_end(&names);
}
