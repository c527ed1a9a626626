/* The figures of `sonde locks`. The rules at the top of report/report.h apply. */
#pragma once
#include "report/report.h"

struct page;

enum {
	REPORT_EPISODES_KEPT = 10000 /* an analysis puts at most this many episodes in a report */
};

/* A stack, and the waiting that was done there (for a waiter) or caused there (for a holder). The
 * stack of an unknown holder is empty. */
struct report_blame {
	report_stack stack;
	uint64_t count, wait_ns;
};

typedef VEC(struct report_blame) report_blames;

struct report_lock {
	char *name;       /* symbol and field, else "0x55d0c2a0 (conn_new)"; never NULL */
	char *kind;       /* "mutex", "futex" and the others in docs/locks.md */
	char *first_used; /* the function that was first seen to use it */
	uint64_t address;
	int pid;
	uint64_t acquisitions, contentions;
	uint64_t failures; /* tries and timed waits that did not get it */
	uint64_t wait_ns, hold_ns, max_wait_ns, max_hold_ns;
	struct histogram wait_histogram, hold_histogram;
	report_blames waiters, holders;
	uint64_t waiting_now; /* threads, when the report was taken */
	int held_by;          /* a tid, when the report was taken */
};

/* A condition variable. Waiting for one is not contention. */
struct report_condition {
	char *name; /* never NULL */
	uint64_t address;
	int pid;
	uint64_t waits, wait_ns;
	struct histogram wait_histogram;
	report_blames waiters;
};

/* One thread's part in a contended episode, for a timeline. */
struct report_episode {
	char *lock; /* by name */
	int pid, tid;
	bool holding; /* otherwise waiting */
	uint64_t start_unix_ns, duration_ns;
	report_stack stack; /* optional */
};

struct report_deadlock_thread {
	int tid;
	char *waits_for;      /* a lock, by name */
	report_strings holds; /* locks, by name */
	uint64_t wait_ns;
	report_stack stack;
};

struct report_deadlock {
	VEC(struct report_deadlock_thread) threads; /* each waits for the next, in a cycle */
};

/* Two locks that were taken in both orders. */
struct report_order_warning {
	char *first, *second;       /* by name */
	report_stack stack;         /* took second while holding first */
	report_stack reverse_stack; /* took first while holding second */
};

struct report_locks {
	uint64_t lock_events, lock_events_recorded; /* the rest were filtered out as uncontended */
	uint64_t locks_seen; /* more than there are rows, if some locks share one */
	VEC(struct report_lock) locks;
	VEC(struct report_condition) conditions;
	VEC(struct report_episode) episodes;
	VEC(struct report_deadlock) deadlocks;
	VEC(struct report_order_warning) order_warnings;
};

extern const struct report_kind report_kind_locks;
extern const struct schema report_locks_schema, report_lock_schema;

#define report_locks(report) REPORT_PART(report, &report_kind_locks, struct report_locks)

/* A percentile of one of a lock's histograms, whose maximum is max_ns. */
uint64_t report_lock_percentile(const struct histogram *histogram, uint64_t max_ns, double percent);

/* Whether only the lock's waits can be seen, and not its acquisitions and holds. */
bool report_lock_only_waits(const struct report_lock *lock);

/* Whether it is a lock of the kernel's that goes by its address and the function that happened to
 * wait for it first. */
bool report_lock_is_named_by_waiter(const struct report_lock *lock);

/* The kernel's function that asked for the lock in a waiter's stack, from malloc; or NULL. */
char *report_lock_kernel_user(const report_stack *stack);

/* Gives the locks of two runs the names that they can be compared by. */
void report_locks_pool(struct report *before, struct report *after);

/* The body of the text report. */
void page_locks(const struct page *page, const struct report *report);
