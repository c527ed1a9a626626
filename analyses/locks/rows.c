/* A report's rows for locks and conditions, from the tables and the waits in progress. */
#include "analyses/locks/private.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/kinds/locks.h"
#include "stacks/table.h"

enum {
	ROWS_MAX = 120000, /* up to this many, each lock has a row */
	ROWS_KEPT = 10000, /* past it, this many have, and the rest share one for each kind */
	BRIEF_STACKS_MAX = 16,

	/* How far into a lock its futex may lie. */
	LIBRARY_FUTEX_OFFSET_MAX = 12,
	CUSTOM_FUTEX_OFFSET_MAX = 256,
};

/* A call that found its lock free is not taken for a wait until it has lasted this long. */
#define SURELY_WAITING_NS (10 * NS_PER_MS)

static const char *const kind_names[LOCK_KINDS] = {
        [LOCK_MUTEX] = "mutex",       [LOCK_RWLOCK] = "rwlock",
        [LOCK_SPINLOCK] = "spinlock", [LOCK_SEMAPHORE] = "semaphore",
        [LOCK_CUSTOM] = "custom",     [LOCK_CONDITION] = "condition",
        [LOCK_FUTEX] = "futex",       [LOCK_JAVA] = "java",
        [LOCK_GIL] = "gil",           [LOCK_GO] = "go",
};

struct rank {
	uint32_t index;
	bool is_awaited;
	uint64_t wait_ns, acquisitions;
};

struct share {
	uint32_t stack;
	uint64_t count, ns;
};

typedef VEC(struct share) share_vec;

struct row {
	struct report_lock figures; /* with no names and stacks yet */
	uint32_t index;
	share_vec waiters, holders;
	uint64_t acquired_at; /* where the present holder's call returned to, or 0 */
};

/* What the futexes inside one lock add to its row. */
struct inner_futexes {
	uint64_t contentions, wait_ns;
	bool is_awaited;
};

struct table {
	struct lock_names *names;
	struct locks *locks;
	struct report *report;
	bool brief;
	uint64_t now_ns;
	VEC(struct rank) ranks;
	VEC(struct row) rows;
	struct map row_of, inner_of; /* by lock */
	struct map outer_of;         /* by futex: the index of the lock that it is inside */
	struct report_lock others[LOCK_KINDS];
	uint64_t other_counts[LOCK_KINDS];
	uint64_t unclear_ns; /* of waiting for the futexes and semaphores shown as conditions */
};

static struct lock *lock_at(const struct table *table, uint32_t index)
{
	return shared_entry(table->locks->tables->locks, index);
}

uint32_t locks_shown_lock(const struct locks *locks, uint32_t index)
{
	const struct lock *futex = shared_entry(locks->tables->locks, index);

	if (lock_kind(futex) != LOCK_FUTEX)
		return index;
	enum lock_kind kind = lock_stack_call_kind(locks->tables, futex->first_stack);
	unsigned most = kind == LOCK_CUSTOM ? CUSTOM_FUTEX_OFFSET_MAX : LIBRARY_FUTEX_OFFSET_MAX;

	/* Of the locks that have had an address, this finds the first: the one at the attach. */
	for (unsigned offset = 0; kind && offset <= most; offset += sizeof(uint32_t)) {
		uint32_t outer = shared_table_find(shared_table_of(locks->tables->locks),
		                                   lock_key_for(lock_address(futex) - offset, kind),
		                                   futex->key.narrow);

		if (outer)
			return outer;
	}
	return index;
}

/* Unless its stack says so, a semaphore is idle only if threads have waited for it. */
static bool is_idle_semaphore(const struct locks *locks, uint32_t index)
{
	struct lock_tables *tables = locks->tables;
	const struct lock *lock = shared_entry(tables->locks, index);
	enum lock_stack_role role = lock_stack_role(tables, lock->first_stack);
	uint32_t futex =
	        lock_find(tables, lock_key_for(lock_address(lock), LOCK_FUTEX), lock->key.narrow);
	bool has_waits = lock_queue_length(LOAD(lock->queue)) ||
	                 locks_shown_lock(locks, futex) == index ||
	                 (LOAD(lock->flags) & LOCK_EVENTFUL &&
	                  tables->waits[index % LOCK_LIMIT].contentions);

	return role == STACK_IDLE ||
	       (role != STACK_LIKELY_LOCK && has_waits && !lock_semaphore_is_lock(lock));
}

enum lock_kind locks_shown_kind(const struct locks *locks, uint32_t index)
{
	const struct lock *lock = shared_entry(locks->tables->locks, index);
	enum lock_kind kind = lock_kind(lock);
	bool is_idle = kind == LOCK_FUTEX
	                       ? !lock_futex_is_lock(locks->tables, index)
	                       : kind == LOCK_SEMAPHORE && is_idle_semaphore(locks, index);

	return is_idle ? LOCK_CONDITION : kind;
}

/* Reading a page of the shared memory allocates it, so the unused entries are not read. */
static struct lock_waits waits_of(const struct table *table, uint32_t index)
{
	const struct inner_futexes *inner = map_get(&table->inner_of, index);
	struct lock_waits waits = {0};

	if (LOAD(lock_at(table, index)->flags) & LOCK_EVENTFUL)
		waits = table->locks->tables->waits[index];
	if (inner) {
		waits.contentions = count_add(waits.contentions, inner->contentions);
		waits.wait_ns = count_add(waits.wait_ns, inner->wait_ns);
	}
	return waits;
}

static void add_totals(const struct table *table, uint32_t index, struct report_lock *into)
{
	const struct lock *lock = lock_at(table, index);
	struct lock_waits waits = waits_of(table, index);

	into->acquisitions = count_add(into->acquisitions, lock->acquisitions);
	into->hold_ns = count_add(into->hold_ns, lock->hold_ns);
	into->contentions = count_add(into->contentions, waits.contentions);
	into->failures = count_add(into->failures, waits.failures);
	into->wait_ns = count_add(into->wait_ns, waits.wait_ns);
}

/* ---- Which locks get a row ---- */

static int compare_ranks(const void *left, const void *right)
{
	const struct rank *a = left, *b = right;

	return COMPARE(b->is_awaited, a->is_awaited) ?: COMPARE(b->wait_ns, a->wait_ns)
	       ?: COMPARE(b->acquisitions, a->acquisitions) ?: COMPARE(a->index, b->index);
}

static void fold(struct table *table, uint32_t index)
{
	enum lock_kind kind = locks_shown_kind(table->locks, index);

	add_totals(table, index, &table->others[kind]);
	table->other_counts[kind]++;
}

/* Keeps the worst locks, sums up the others, and returns the rank of the last that it keeps. */
static struct rank keep_worst(struct table *table, size_t count)
{
	vec_sort(&table->ranks, compare_ranks);
	while (table->ranks.count > count)
		fold(table, table->ranks.items[--table->ranks.count].index);
	return *vec_last(&table->ranks);
}

static void find_inner_futexes(struct table *table, uint32_t end)
{
	for (uint32_t index = 1; index < end; index++) {
		uint32_t outer = locks_shown_lock(table->locks, index);

		if (outer == index || outer >= end)
			continue;
		struct inner_futexes *inner = map_obtain(&table->inner_of, outer, sizeof(*inner));
		struct lock_waits waits = waits_of(table, index);

		inner->contentions = count_add(inner->contentions, waits.contentions);
		inner->wait_ns = count_add(inner->wait_ns, waits.wait_ns);
		inner->is_awaited |= lock_queue_length(lock_at(table, index)->queue) > 0;
		map_put(&table->outer_of, index, (void *)(uintptr_t)outer);
	}
}

static void choose_rows(struct table *table)
{
	uint32_t end = shared_table_end(table->locks->tables->locks);
	size_t limit = table->brief ? LOCKS_BRIEF_ROWS : end > ROWS_MAX ? ROWS_KEPT : ROWS_MAX;
	struct rank least = {.index = UINT32_MAX};
	bool has_pooled = false;

	find_inner_futexes(table, end);
	for (uint32_t index = 1; index < end; index++) {
		const struct lock *lock = lock_at(table, index);
		const struct inner_futexes *inner = map_get(&table->inner_of, index);
		struct rank rank = {index,
		                    lock_queue_length(lock->queue) || (inner && inner->is_awaited),
		                    waits_of(table, index).wait_ns, lock->acquisitions};

		if (lock_kind(lock) == LOCK_NONE || map_get(&table->outer_of, index))
			continue;
		report_locks(table->report)->locks_seen +=
		        locks_shown_kind(table->locks, index) != LOCK_CONDITION;
		has_pooled |= (lock->flags & LOCK_POOLED) != 0;
		if (compare_ranks(&rank, &least) > 0)
			fold(table, index);
		else
			vec_push(&table->ranks, rank);
		if (table->ranks.count == 2 * limit)
			least = keep_worst(table, limit);
	}
	if (table->ranks.count)
		keep_worst(table, limit);
	if (has_pooled)
		report_add_string(
		        &table->report->notes,
		        "So many locks were destroyed that later ones share a row with the "
		        "others at their address.");
	vec_foreach (rank, &table->ranks) {
		vec_push(&table->rows, (struct row){.index = rank->index});
		add_totals(table, rank->index, &vec_last(&table->rows)->figures);
	}
	vec_foreach (row, &table->rows)
		map_put(&table->row_of, row->index, row);
	map_foreach (entry, &table->outer_of) {
		struct row *row = map_get(&table->row_of, (uintptr_t)entry->value);

		if (row)
			map_put(&table->row_of, entry->key, row);
	}
}

/* ---- Their figures ---- */

static void add_duration(struct histogram *histogram, uint64_t *max_ns, uint32_t bucket,
                         const struct lock_tally *tally)
{
	histogram_add_bucket(histogram, bucket % BUCKET_COUNT, tally->count);
	*max_ns = MAX_OF(*max_ns, tally->ns);
}

static void add_tally(struct table *table, struct lock_tally tally)
{
	struct row *row = map_get(&table->row_of, tally.key.wide >> 32);
	enum lock_role role = tally.key.narrow / LOCK_LANES;
	uint32_t detail = (uint32_t)tally.key.wide;

	if (!row)
		return;
	struct report_lock *figures = &row->figures;

	if (role == TALLY_WAITER)
		vec_push(&row->waiters, (struct share){detail, tally.count, tally.ns});
	else if (role == TALLY_HOLDER)
		vec_push(&row->holders, (struct share){detail, tally.count, tally.ns});
	else if (role == TALLY_WAIT_TIME)
		add_duration(&figures->wait_histogram, &figures->max_wait_ns, detail, &tally);
	else
		add_duration(&figures->hold_histogram, &figures->max_hold_ns, detail, &tally);
}

static void add_tallies(struct table *table, struct shared_table tallies, uint32_t end)
{
	for (uint32_t i = 1; i < end; i++)
		add_tally(table, *(const struct lock_tally *)shared_table_key(tallies, i));
}

static void add_uncounted_holds(struct table *table, const struct lock_tables *tables)
{
	for (uint32_t i = 1; i <= LOAD(tables->thread_count) && i < LOCK_THREAD_LIMIT; i++) {
		uint32_t index = LOAD(tables->threads[i].uncounted);
		struct lock_tally tally = *shared_entry(tables->quiet_tallies, index);

		tally.count = 1;
		if (index)
			add_tally(table, tally);
	}
}

static void add_waiter(struct table *table, const struct lock_waiter *waiter)
{
	const struct lock_call *call = &waiter->call;
	bool on_condition = call->flags & CALL_ON_CONDITION;
	struct row *row = map_get(&table->row_of, on_condition ? call->condition : call->lock);
	uint64_t wait_ns = count_subtract(table->now_ns, call->start_ns);

	if (!row || (wait_ns < SURELY_WAITING_NS && !on_condition && !(call->flags & CALL_BUSY)))
		return;
	struct report_lock *figures = &row->figures;

	figures->waiting_now++;
	figures->contentions = count_add(figures->contentions, 1);
	figures->wait_ns = count_add(figures->wait_ns, wait_ns);
	figures->max_wait_ns = MAX_OF(figures->max_wait_ns, wait_ns);
	histogram_add(&figures->wait_histogram, wait_ns, 1);
	vec_push(&row->waiters, (struct share){call->stack, 1, wait_ns});
	if (on_condition || !lock_kind_has_owner(call->kind) || figures->waiting_now > 1 ||
	    lock_at(table, call->lock)->owner)
		return;
	pid_t owner = locks_recorded_owner(&table->names->loaded, waiter);

	if (owner && locks_inner_tid(waiter->pid, owner) == owner)
		figures->held_by = owner;
	else if (!owner && call->flags & CALL_EARLY && call->kind != LOCK_SEMAPHORE)
		report_add_string(
		        &table->report->notes,
		        "A thread has waited since before tracing began for a lock that does "
		        "not record its holder, so a deadlock through it would not be found.");
}

static void add_present(struct table *table)
{
	uint32_t last = LOAD(table->locks->tables->thread_count);
	struct lock_hold holds[LOCK_HOLDS_KEPT];
	lock_waiter_vec waiters = {0};

	locks_list_waiters(table->locks, &waiters);
	vec_foreach (waiter, &waiters)
		add_waiter(table, waiter);
	vec_free(&waiters);
	for (uint32_t thread = 1; thread <= last && thread < LOCK_THREAD_LIMIT; thread++) {
		size_t count = locks_holds_of(table->locks, thread, holds);

		for (size_t i = 0; i < count; i++) {
			struct row *row = map_get(&table->row_of, holds[i].lock);

			if (!row)
				continue;
			row->figures.held_by =
			        lock_thread_tid(&table->locks->tables->threads[thread]);
			row->acquired_at = holds[i].return_address;
		}
	}
}

/* ---- Their stacks ---- */

/* A JIT compiles the same calls again and again, each time with other inlining and other machine
 * frames. Those stacks are all one to the programmer. */
static struct dict_key key_of(const report_stack *stack, struct buffer *text)
{
	bool is_compiled_late = false;

	vec_foreach (frame, stack)
		is_compiled_late |= frame->runtime == RUNTIME_JAVA || frame->runtime == RUNTIME_JS;
	if (!is_compiled_late)
		return stack_names_key(stack, 0, text);
	buffer_add(text, &stack->items->line, sizeof(stack->items->line));
	vec_foreach (frame, stack)
		buffer_add(text, frame->name, strlen(frame->name) + 1);
	return (struct dict_key){text->data, text->size, 1};
}

static void add_blame(report_blames *blames, struct dict *places, const report_stack *stack,
                      struct share share)
{
	struct buffer text = {0};
	size_t place = dict_add(places, key_of(stack, &text))->index;

	buffer_free(&text);
	if (place >= blames->count)
		vec_push(blames, (struct report_blame){.stack = report_stack_copy(stack)});
	struct report_blame *blame = &blames->items[place];

	blame->count = count_add(blame->count, share.count);
	blame->wait_ns = count_add(blame->wait_ns, share.ns);
}

static int compare_shares(const void *left, const void *right)
{
	const struct share *a = left, *b = right;

	return COMPARE(b->ns, a->ns) ?: COMPARE(a->stack, b->stack);
}

/* The part of total_ns that no share accounts for goes to the stack `rest`. Frees the shares. */
static report_blames name_shares(struct table *table, share_vec *shares, uint64_t total_ns,
                                 const report_stack *rest)
{
	report_blames blames = {0};
	struct dict places = {0};

	vec_sort(shares, compare_shares);
	vec_foreach (share, shares) {
		total_ns = count_subtract(total_ns, share->ns);
		if (!table->brief || blames.count < BRIEF_STACKS_MAX)
			add_blame(&blames, &places, lock_names_stack(table->names, share->stack),
			          *share);
	}
	if (total_ns && rest)
		add_blame(&blames, &places, rest, (struct share){.ns = total_ns});
	dict_free(&places);
	vec_free(shares);
	return blames;
}

static void add_condition(struct report *report, struct report_lock *figures)
{
	vec_push(&report_locks(report)->conditions,
	         (struct report_condition){.name = figures->name,
	                                   .address = figures->address,
	                                   .pid = figures->pid,
	                                   .waits = figures->contentions,
	                                   .wait_ns = figures->wait_ns,
	                                   .wait_histogram = figures->wait_histogram,
	                                   .waiters = figures->waiters});
	histogram_free(&figures->hold_histogram);
}

static void finish_row(struct table *table, struct row *row)
{
	const struct lock *lock = lock_at(table, row->index);
	struct report_lock *figures = &row->figures;
	enum lock_kind kind = locks_shown_kind(table->locks, row->index);
	report_stack holder = {0};

	figures->name = lock_names_lock(table->names, row->index);
	figures->address = lock_address(lock);
	figures->pid = locks_pid_of(table->locks, lock);
	figures->waiters = name_shares(table, &row->waiters, 0, NULL);
	if (kind == LOCK_CONDITION) {
		if (lock_kind(lock) != LOCK_CONDITION)
			table->unclear_ns = count_add(table->unclear_ns, figures->wait_ns);
		add_condition(table->report, figures);
		vec_free(&row->holders);
		return;
	}
	const char *user = lock_names_first_user(table->names, row->index);

	figures->kind = mem_strdup(kind_names[kind] ?: "lock");
	figures->first_used = user ? mem_strdup(user) : NULL;
	/* A holder that has not released the lock yet is known only by where it took it. */
	if (figures->waiting_now && row->acquired_at)
		holder = lock_names_caller(table->names, row->index, row->acquired_at);
	figures->holders = name_shares(table, &row->holders, figures->wait_ns, &holder);
	report_stack_free(&holder);
	vec_push(&report_locks(table->report)->locks, *figures);
}

static void add_others(struct table *table, enum lock_kind kind)
{
	struct report_lock *others = &table->others[kind];

	others->name = mem_printf("(other %s%ss)", kind_names[kind],
	                          kind == LOCK_MUTEX || kind == LOCK_FUTEX   ? "e"
	                          : kind == LOCK_CUSTOM || kind > LOCK_FUTEX ? " lock"
	                                                                     : "");
	if (kind == LOCK_CONDITION) {
		add_condition(table->report, others);
		return;
	}
	others->kind = mem_strdup(kind_names[kind]);
	vec_push(&report_locks(table->report)->locks, *others);
	report_add_string(&table->report->notes, "The row %s sums %s with the least waiting.",
	                  others->name, text_count(table->other_counts[kind]).text);
}

void locks_report_rows(struct lock_names *names, bool brief, struct report *report)
{
	struct lock_tables *tables = names->locks->tables;
	struct table table = {.names = names,
	                      .locks = names->locks,
	                      .report = report,
	                      .brief = brief,
	                      .now_ns = locks_now_ns(names->locks)};

	choose_rows(&table);
	add_tallies(&table, shared_table_of(tables->tallies), shared_table_end(tables->tallies));
	if (!brief) {
		add_tallies(&table, shared_table_of(tables->quiet_tallies),
		            shared_table_end(tables->quiet_tallies));
		add_uncounted_holds(&table, tables);
	}
	add_present(&table);
	vec_foreach (row, &table.rows)
		finish_row(&table, row);
	for (enum lock_kind kind = LOCK_MUTEX; kind < LOCK_KINDS && !brief; kind++)
		if (table.other_counts[kind])
			add_others(&table, kind);
	if (table.unclear_ns >= SURELY_WAITING_NS)
		report_add_string(
		        &report->notes,
		        "Some waits are listed with the conditions because their futexes or "
		        "semaphores do not behave like locks. Their stacks tell whether they are.");
	vec_free(&table.ranks);
	vec_free(&table.rows);
	map_free(&table.row_of);
	map_free_with_values(&table.inner_of);
	map_free(&table.outer_of);
}
