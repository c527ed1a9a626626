/* The figures of `sonde time`. The rules at the top of report/report.h apply. */
#pragma once
#include "report/kinds/time_why.h"
#include "report/report.h"

struct page;

enum {
	REPORT_SLOWEST_KEPT = 10, /* a merge keeps at least this many slow calls of a function */
	REPORT_ERROR_PARTS = 10,  /* an error is shown if it exceeds the time divided by this */
};

enum report_engine {
	REPORT_ENGINE_NONE, /* matched, and could not be probed */
	REPORT_ENGINE_JUMP,
	REPORT_ENGINE_TRAP,
	REPORT_ENGINE_MIXED,
	REPORT_ENGINE_KERNEL,
};

struct report_value {
	char *name;  /* "size", or the name of a register */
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
	struct report_why why;
};

struct report_in_flight {
	int pid, tid;
	uint64_t age_ns;
	bool before_attach; /* it began before tracing did, so age_ns is a lower bound */
	report_stack stack;
	uint64_t goroutine;        /* its id in Go; else 0 */
	uint64_t goroutine_record; /* its address, while the daemon makes the report */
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
	uint64_t id;      /* the running trace's handle on this row, for the viewer */
	bool from_glob;   /* only a wildcard matched it, so text hides it if uncalled */
	bool inlined;     /* it counts the function's inlined copies */
	bool untimed;     /* some or all of its calls were only counted */
	bool approximate; /* `calls` may not be what the source would count; the note says why */
	bool at_least; /* the source would count more if the optimiser has removed some of the work
	                */
	bool paused;   /* at the time of the report */
	enum report_engine engine;
	char *reason; /* why the engine is not jump */
	char *note;   /* what the figures leave out: "also inlined", "tail call not followed" */

	uint64_t calls;     /* entered */
	uint64_t returns;   /* completed and timed */
	uint64_t abandoned; /* left by an exception, longjmp or the thread's end */
	uint64_t total_ns, self_ns, min_ns, max_ns;
	uint64_t nested_ns; /* the part of total_ns in calls made inside another of the function */
	uint64_t error_ns;  /* how far total_ns may be off, for probes and stops inside the calls */
	bool knows_nested;  /* whether nested_ns and error_ns were measured */
	uint64_t paused_ns;
	struct histogram histogram;
	struct heatmap heatmap;
	report_open_calls in_flight;
	report_open_calls cut_short; /* abandoned calls that a failed process was in at its end */
	VEC(struct report_slow_call) slowest;
	struct report_why why; /* of all its slow calls, and not only the slowest */
	VEC(struct report_thread_figures) threads; /* optional */
};

struct report_time {
	uint64_t slower_ns;     /* the threshold of --slower */
	uint64_t trap_error_ns; /* how far off a call timed on traps may be */
	VEC(struct report_function) functions;
};

extern const struct report_kind report_kind_time;
extern const struct schema report_time_schema, report_function_schema;

#define report_time(report) REPORT_PART(report, &report_kind_time, struct report_time)

/* For an analysis that keeps its slow calls in this form. */
struct report_slow_call report_slow_call_copy(const struct report_slow_call *call);
void report_slow_call_free(struct report_slow_call *call);

/* A percentile of the function's histogram, kept within its exact minimum and maximum. */
uint64_t report_percentile(const struct report_function *function, double percent);

/* A function's time with each moment of a recursion counted once. Tables show it as TOTAL. */
uint64_t report_outer_ns(const struct report_function *function);

/* How far that time may be off, or 0 if the error is too small to show. */
uint64_t report_outer_error_ns(const struct report_function *function);

const char *report_engine_name(enum report_engine engine); /* "jump" */

/* The body of the text report. */
void page_time(const struct page *page, const struct report *report);
