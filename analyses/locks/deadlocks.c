/* Deadlocks: cycles of threads, each of which waits for a lock that the next one holds. */
#include "analyses/locks/private.h"

#include "agent/consumers/libc_lock_layout.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/mem.h"

#define STALLED_NS (10 * NS_PER_MS)

/* Some cycles may not be deadlocks. Another thread may be about to unlock a mutex that its holder
 * waits for, and a program's own lock may give up or be shared. Such a cycle is reported only after
 * it has lasted this long. No cycle is announced before it has lasted this long. */
#define DOUBT_NS NS_PER_S

enum mark {
	UNSEEN,
	ON_PATH,
	DONE
};

typedef VEC(struct node *) node_vec;

struct node {
	struct deadlock_member member;
	node_vec
	        owner; /* of the Java lock that it waits for, since one row may stand for several */
	pid_t inner_tid; /* 0 until it is needed */
	enum mark mark;
	size_t next_tried; /* an index of the nodes that it may be waiting for */
};

/* The stalled threads that hold one lock, and those that wait to hold it alone. */
struct lock_users {
	node_vec holders, writers;
	bool is_held_alone, was_read;
};

struct graph {
	struct locks *locks;
	uint64_t now_ns;
	VEC(struct node) nodes;
	struct map users; /* by lock */
};

static struct lock_users *users_of(struct graph *graph, uint32_t lock)
{
	return map_obtain(&graph->users, lock, sizeof(struct lock_users));
}

static bool sleeps_on_its_lock(const struct lock_waiter *waiter)
{
	const struct lock_call *call = &waiter->call;
	uint32_t expected = 0;
	uint64_t futex = locks_futex_of(waiter->pid, waiter->tid, &expected);

	return futex &&
	       (call->library == LIBRARY_UNKNOWN ||
	        lock_around_futex(call->library, call->kind, futex, expected) == call->address);
}

static bool is_in_known_deadlock(const struct locks *locks, const struct lock_waiter *waiter)
{
	vec_foreach (deadlock, &locks->deadlocks)
		vec_foreach (member, &deadlock->members)
			if (member->waiter.tid == waiter->tid &&
			    member->waiter.call.start_ns == waiter->call.start_ns)
				return true;
	return false;
}

static bool is_stalled(const struct graph *graph, const struct lock_waiter *waiter)
{
	const struct lock_call *call = &waiter->call;
	struct lock_hold holds[LOCK_HOLDS_KEPT];

	if (call->kind == LOCK_SEMAPHORE || !lock_kind_has_owner(call->kind) ||
	    is_in_known_deadlock(graph->locks, waiter) ||
	    (call->start_ns + STALLED_NS > graph->now_ns && !(call->flags & CALL_EARLY)))
		return false;
	if (!(call->flags & CALL_ON_CONDITION))
		return !(call->flags & CALL_TIMED);
	/* A thread that was woken from a condition waits for its mutex with no time limit. */
	return locks_holds_of(graph->locks, waiter->thread, holds) &&
	       call->library != LIBRARY_UNKNOWN && sleeps_on_its_lock(waiter);
}

static void add_hold(struct graph *graph, struct node *node, uint32_t lock, bool shared)
{
	struct lock_users *users = users_of(graph, lock);

	vec_push(&node->member.holds, lock);
	vec_push(&users->holders, node);
	users->is_held_alone |= !shared;
}

/* A lock that was taken before the tracing began may name its owner itself. */
static void add_recorded_owner(struct graph *graph, struct node *waiting)
{
	const struct lock_waiter *waiter = &waiting->member.waiter;
	struct lock_users *users = users_of(graph, waiter->call.lock);
	const struct lock *lock = shared_entry(graph->locks->tables->locks, waiter->call.lock);

	if (waiter->call.kind != LOCK_JAVA &&
	    (users->was_read || users->holders.count || LOAD(lock->owner)))
		return;
	users->was_read = true;
	struct loaded loaded = loaded_read(graph->locks->engine);
	pid_t owner = locks_recorded_owner(&loaded, waiter);

	loaded_free(&loaded);
	vec_foreach (node, &graph->nodes) {
		const struct lock_waiter *other = &node->member.waiter;

		if (!owner ||
		    (other->pid != waiter->pid && !(lock->key.narrow & LOCK_SHARED_SPACE)))
			continue;
		node->inner_tid = node->inner_tid ?: locks_inner_tid(other->pid, other->tid);
		if (node->inner_tid == owner) {
			if (!node->member.holds.count ||
			    *vec_last(&node->member.holds) != waiter->call.lock)
				add_hold(graph, node, waiter->call.lock, false);
			vec_push(&waiting->owner, node);
			return;
		}
	}
}

static void build(struct graph *graph)
{
	struct lock_hold holds[LOCK_HOLDS_KEPT];
	lock_waiter_vec waiters = {0};

	locks_list_waiters(graph->locks, &waiters);
	vec_foreach (waiter, &waiters)
		if ((!graph->nodes.count ||
		     vec_last(&graph->nodes)->member.waiter.tid != waiter->tid) &&
		    is_stalled(graph, waiter))
			vec_push(&graph->nodes, (struct node){.member.waiter = *waiter});
	vec_free(&waiters);
	vec_foreach (node, &graph->nodes) {
		const struct lock_waiter *waiter = &node->member.waiter;
		size_t count = locks_holds_of(graph->locks, waiter->thread, holds);

		for (size_t i = 0; i < count; i++)
			add_hold(graph, node, holds[i].lock, holds[i].shared);
		if (!(waiter->call.flags & CALL_SHARED))
			vec_push(&users_of(graph, waiter->call.lock)->writers, node);
	}
	vec_foreach (node, &graph->nodes)
		add_recorded_owner(graph, node);
}

/* A reader that waits while only readers hold the lock is queued behind a writer. */
static const node_vec *blockers_of(struct graph *graph, const struct node *node)
{
	const struct lock_call *call = &node->member.waiter.call;
	const struct lock_users *users = users_of(graph, call->lock);

	if (call->kind == LOCK_JAVA)
		return &node->owner;
	return call->flags & CALL_SHARED && !users->is_held_alone ? &users->writers
	                                                          : &users->holders;
}

/* The threads were read one after another, so a cycle is real only if none has moved since. */
static bool is_real(const struct graph *graph, struct node *const *cycle, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const struct lock_waiter *waiter = &cycle[i]->member.waiter;
		enum lock_kind kind = waiter->call.kind;
		bool is_doubtful =
		        kind == LOCK_CUSTOM || (count == 1 && !(waiter->call.flags & CALL_EARLY));
		/* It may have got the lock, and not yet have reached the probe at its return. */
		bool may_have_it = count == 1 ? kind == LOCK_MUTEX || kind == LOCK_RWLOCK
		                              : (waiter->call.flags & (CALL_SHARED | CALL_EARLY)) ==
		                                        CALL_SHARED;

		if ((is_doubtful && waiter->call.start_ns + DOUBT_NS > graph->now_ns) ||
		    (may_have_it && !sleeps_on_its_lock(waiter)) ||
		    is_in_known_deadlock(graph->locks, waiter) ||
		    !locks_still_waits(graph->locks, waiter))
			return false;
	}
	return true;
}

static void note_cycle(struct graph *graph, const node_vec *path, const struct node *first)
{
	struct deadlock deadlock = {.found_ns = graph->now_ns, .seen_ns = graph->now_ns};
	size_t start = 0;

	while (path->items[start] != first)
		start++;
	if (!is_real(graph, path->items + start, path->count - start))
		return;
	for (size_t i = start; i < path->count; i++) {
		vec_push(&deadlock.members, path->items[i]->member);
		path->items[i]->member.holds = (lock_index_vec){0};
	}
	vec_push(&graph->locks->deadlocks, deadlock);
}

static void search_from(struct graph *graph, struct node *root)
{
	node_vec path = {0};

	root->mark = ON_PATH;
	vec_push(&path, root);
	while (path.count) {
		struct node *node = *vec_last(&path);
		const node_vec *blockers = blockers_of(graph, node);
		struct node *next = node->next_tried < blockers->count
		                            ? blockers->items[node->next_tried++]
		                            : NULL;

		if (!next) {
			node->mark = DONE;
			path.count--;
		} else if (next->mark == ON_PATH) {
			note_cycle(graph, &path, next);
		} else if (next->mark == UNSEEN) {
			next->mark = ON_PATH;
			vec_push(&path, next);
		}
	}
	vec_free(&path);
}

static void free_deadlock(struct deadlock *deadlock)
{
	vec_foreach (member, &deadlock->members)
		vec_free(&member->holds);
	vec_free(&deadlock->members);
}

static void announce(const struct locks *locks, const struct deadlock *deadlock)
{
	struct buffer threads = {0};

	vec_foreach (member, &deadlock->members)
		buffer_printf(&threads, "%s%d", threads.size ? ", " : "", member->waiter.shown_tid);
	host_say(locks->host, "deadlock of thread%s %s; the report will show the cycle",
	         deadlock->members.count > 1 ? "s" : "", buffer_text(&threads));
	buffer_free(&threads);
}

/* Returns false if a member has stopped waiting, which shows that it was no deadlock. If the
 * threads have died in it, it stays in the report. */
static bool review(const struct locks *locks, struct deadlock *deadlock, uint64_t now_ns)
{
	bool is_alive = true;

	vec_foreach (member, &deadlock->members) {
		bool waits = locks_still_waits(locks, &member->waiter);

		if (LOAD(locks->tables->threads[member->waiter.thread].tid) != member->waiter.tid)
			is_alive = false;
		else if (!waits)
			return false;
	}
	if (is_alive && deadlock->seen_ns < deadlock->found_ns + DOUBT_NS &&
	    now_ns >= deadlock->found_ns + DOUBT_NS)
		announce(locks, deadlock);
	if (is_alive)
		deadlock->seen_ns = now_ns;
	return true;
}

void locks_find_deadlocks(struct locks *locks)
{
	struct graph graph = {.locks = locks, .now_ns = locks_now_ns(locks)};

	for (size_t i = locks->deadlocks.count; i-- > 0;) {
		if (!review(locks, &locks->deadlocks.items[i], graph.now_ns)) {
			free_deadlock(&locks->deadlocks.items[i]);
			vec_swap_remove(&locks->deadlocks, i);
		}
	}
	build(&graph);
	vec_foreach (node, &graph.nodes)
		if (node->mark == UNSEEN)
			search_from(&graph, node);
	vec_foreach (node, &graph.nodes) {
		vec_free(&node->member.holds);
		vec_free(&node->owner);
	}
	vec_free(&graph.nodes);
	map_foreach (entry, &graph.users) {
		struct lock_users *users = entry->value;

		vec_free(&users->holders);
		vec_free(&users->writers);
		free(users);
	}
	map_free(&graph.users);
}

void locks_free_deadlocks(struct locks *locks)
{
	vec_foreach (deadlock, &locks->deadlocks)
		free_deadlock(deadlock);
	vec_free(&locks->deadlocks);
}
