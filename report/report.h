/* A report of any kind, as plain data: what an analysis fills in, what JSON saves, and what every
 * format is rendered from. docs/reports.md gives the saved form.
 *
 * Any struct here is empty when zeroed, and 0 or NULL means unknown or not kept. The report owns
 * every string (from malloc) and vector in it, and report_free() releases them all. Strings may
 * hold any bytes: writers make them safe. Fields named *_unix_ns are CLOCK_REALTIME. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"
#include "stats/heatmap.h"
#include "stats/histogram.h"

enum {
	REPORT_VERSION = 1,
	REPORT_SLOWEST_KEPT = 10,     /* slow calls per function that a merge keeps, at least */
	REPORT_ERROR_PARTS = 10,      /* an error is shown if it is over one such part of a time */
	REPORT_EPISODES_KEPT = 10000, /* a bound for analyses on report.episodes */
};

enum report_kind {
	REPORT_TIME,
	REPORT_LOCKS,
	REPORT_PROFILE,
};

enum report_engine {
	REPORT_ENGINE_NONE, /* matched, and could not be probed */
	REPORT_ENGINE_JUMP,
	REPORT_ENGINE_TRAP,
	REPORT_ENGINE_MIXED,
};

typedef VEC(char *) report_strings;
typedef VEC(int) report_ids;

struct report_frame {
	char *name;     /* the function; never NULL */
	char *location; /* "file.c:12" */
};

typedef VEC(struct report_frame) report_stack; /* innermost first */

/* ---- sonde time ---- */

struct report_value {
	char *name;  /* "size", or a register such as "rdi" */
	char *type;  /* "size_t" */
	char *value; /* as a person reads it: 42, 1.5, RED, 0x7f00, "text" (quotes included) */
};

struct report_slow_call {
	uint64_t duration_ns;
	uint64_t start_unix_ns;
	uint64_t elapsed_ns; /* from its start to its return, with sonde's own cost left in */
	int pid, tid;
	report_stack stack;
	VEC(struct report_value) args;
	char *retval, *retval_type; /* NULL for a function that returns nothing */
};

struct report_in_flight {
	int pid, tid;
	uint64_t age_ns;
	bool before_attach; /* it began before tracing did, so age_ns is a lower bound */
	report_stack stack;
};

/* One thread's share of a function's figures. */
struct report_thread_figures {
	int tid;
	uint64_t calls, returns, total_ns, self_ns, min_ns, max_ns;
	uint64_t nested_ns, error_ns;
	struct histogram histogram;
};

typedef VEC(struct report_in_flight) report_open_calls;

struct report_function {
	char *name;       /* demangled; never NULL */
	char *symbol;     /* raw, where it differs from name */
	char *object;     /* the file's name, such as "libc.so.6" */
	char *location;   /* "file.c:12" */
	uint64_t address; /* at link time, so that it is the same in every run */
	uint64_t id;      /* the running trace's own handle on this row, for the viewer */
	bool from_glob;   /* only a wildcard asked for it: text folds it away if uncalled */
	bool paused;      /* now */
	enum report_engine engine;
	char *reason; /* why the engine is not jump */
	char *note;   /* what the figures leave out: "also inlined", "tail call not followed" */

	uint64_t calls;     /* entered */
	uint64_t returns;   /* completed and timed */
	uint64_t abandoned; /* left by an exception, longjmp or the thread's end */
	uint64_t total_ns, self_ns, min_ns, max_ns;
	uint64_t nested_ns; /* the part of total_ns in calls made inside another of the function */
	uint64_t error_ns;  /* how far total_ns may be off, for probes and stops inside the calls */
	bool knows_nested;  /* false for a report that was saved without these two */
	uint64_t paused_ns;
	struct histogram histogram;
	struct heatmap heatmap;
	report_open_calls in_flight;
	report_open_calls cut_short; /* abandoned calls that a failed process was in at its end */
	VEC(struct report_slow_call) slowest;
	VEC(struct report_thread_figures) threads; /* optional */
};

/* ---- sonde locks ---- */

/* A stack, and the waiting done there (waiters) or caused there (holders). A holder that is not
 * known has an empty stack. */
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

/* ---- sonde profile ---- */

struct report_sample {
	report_stack stack;
	uint64_t count;
	bool waiting;  /* off the CPU */
	char *syscall; /* that it waited in, such as "futex" */
	int tid;       /* optional */
};

/* ---- every kind ---- */

struct report_run {
	char *command; /* the target's command line */
	char *host;
	report_ids pids; /* the first is the one that was launched or named first */
	uint64_t start_unix_ns, duration_ns;
	bool exited;     /* the target ended while traced */
	int exit_status; /* then: as a shell gives it, 128+N for signal N */
};

struct report_thread {
	int pid, tid;
	char *name;
};

struct report_loss {
	char *reason; /* completes "lost N events: ...", such as "calls nested too deep" */
	uint64_t count;
};

struct report {
	enum report_kind kind;
	struct report_run run;              /* for a merged report, a summary of merged_runs */
	VEC(struct report_run) merged_runs; /* empty unless this is a merge */
	uint64_t interval_start_ns; /* after report_subtract(): how far into the run it begins */
	bool is_interval;
	VEC(struct report_thread) threads; /* optional, for names */
	VEC(struct report_loss) losses;    /* JSON's "lost" is their sum */
	report_strings warnings;           /* sentences: what the user should act on */
	report_strings notes;              /* sentences: what helps to read the figures */
	report_strings unmatched;          /* patterns that never matched */
	double overhead_percent;           /* estimated slow-down of the target */

	/* REPORT_TIME */
	uint64_t slower_ns;     /* the threshold of --slower */
	uint64_t trap_error_ns; /* how far off a call timed on traps may be */
	VEC(struct report_function) functions;

	/* REPORT_LOCKS; a viewer's REPORT_TIME may carry these too */
	uint64_t lock_events, lock_events_recorded; /* the rest were filtered out as uncontended */
	uint64_t locks_seen; /* more than there are rows, if some locks share one */
	VEC(struct report_lock) locks;
	VEC(struct report_condition) conditions;
	VEC(struct report_episode) episodes;
	VEC(struct report_deadlock) deadlocks;
	VEC(struct report_order_warning) order_warnings;

	/* REPORT_PROFILE */
	uint64_t hz;
	bool wall;     /* waiting threads were sampled too */
	char *sampler; /* "perf_event" or "ptrace" */
	VEC(struct report_sample) samples;
};

/* Frees what the report holds, and leaves it zeroed. */
void report_free(struct report *report);

/* Makes *copy, which is overwritten, a deep copy. */
void report_copy(struct report *copy, const struct report *report);

/* Puts every list in the order it is shown in: the heaviest, worst, slowest or oldest first. */
void report_sort(struct report *report);

/* Counts dropped events under a reason, which is copied. Ignores a count of 0. */
void report_add_loss(struct report *report, const char *reason, uint64_t count);
uint64_t report_lost(const struct report *report);

/* Adds a string to a list such as report.warnings, unless it is there already. */
void report_add_string(report_strings *list, const char *format, ...)
        __attribute__((format(printf, 2, 3)));

/* Adds an outer frame. Copies both strings; either may be NULL. */
void report_stack_push(report_stack *stack, const char *name, const char *location);
report_stack report_stack_copy(const report_stack *stack);
void report_stack_free(report_stack *stack);

/* Makes a stack of `count` zeroed frames, and returns `text_size` bytes for their strings, all in
 * one allocation. Such a stack has a capacity of 0, and can be freed but not changed. The stacks of
 * a report that was read, copied or merged are like this, in a third of the memory. */
char *report_stack_make_packed(report_stack *stack, size_t count, size_t text_size);

/* For an analysis that keeps its slow calls in this form. */
struct report_slow_call report_slow_call_copy(const struct report_slow_call *call);
void report_slow_call_free(struct report_slow_call *call);

/* A percentile of the function's histogram, kept within its exact minimum and maximum. */
uint64_t report_percentile(const struct report_function *function, double percent);

/* A function's time with each moment counted once, which tables show as its total. */
uint64_t report_outer_ns(const struct report_function *function);

/* How far that may be off, or 0 if it is too little to be worth showing. */
uint64_t report_outer_error_ns(const struct report_function *function);

/* A percentile of one of a lock's histograms, whose maximum is max_ns. */
uint64_t report_lock_percentile(const struct histogram *histogram, uint64_t max_ns, double percent);

/* Whether it is of a kind whose acquisitions and holds are not seen. */
bool report_lock_only_waits(const struct report_lock *lock);

/* The name of the traced program, without folder or arguments. The caller frees it. */
char *report_program(const struct report *report);

const char *report_kind_name(enum report_kind kind);       /* "time" */
const char *report_engine_name(enum report_engine engine); /* "jump" */
