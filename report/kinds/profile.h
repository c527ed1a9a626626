/* The figures of `sonde profile`. The rules at the top of report/report.h apply. */
#pragma once
#include "report/report.h"
#include "report/source_file.h"

struct page;

/* One thread's part of a row. */
struct report_sample_part {
	int tid;
	uint64_t count;
};

struct report_sample {
	report_stack stack;
	uint64_t count;
	bool waiting;                           /* off the CPU */
	char *syscall;                          /* that it waited in, such as "futex" */
	char *on;                               /* what it waited on, such as a path; optional */
	int tid;                                /* if set, the whole row is that thread's */
	VEC(struct report_sample_part) threads; /* else, those of its threads that are known */
	report_stack waker_stack;               /* what ended the wait; optional */
};

typedef VEC(struct report_sample) report_samples;

struct report_profile {
	uint64_t hz;
	bool wall;     /* waiting threads were sampled too */
	char *sampler; /* "perf_event", "ptrace" or "bpf" */
	/* "program", "process" or "container", if each stack's outermost frame is such a group. A
	 * container's has a program's inside it. */
	char *grouped_by;
	/* A stack may be counted for several periods. This sums the squares of those numbers, and
	 * tells how much evidence the samples are. 0 stands for one period each. */
	uint64_t periods_squared;
	report_samples samples;
	VEC(struct report_source) sources; /* optional: the files that the frames are in */
	report_samples own_lines; /* for the viewer: one function's samples, with only its frame */
	bool is_by_lines;         /* see profile_name_lines; it is not saved */
};

extern const struct report_kind report_kind_profile;
extern const struct schema report_profile_schema;

#define report_profile(report) REPORT_PART(report, &report_kind_profile, struct report_profile)

/* Takes over a sample, and adds it to the row with the same stack and state, or as a new one.
 * `rows` is an index of the rows: it starts empty, and the caller frees it. */
void report_samples_add(report_samples *samples, struct map *rows, struct report_sample sample);

struct report_sample report_sample_copy(const struct report_sample *sample);
void report_sample_free(struct report_sample *sample);
void report_samples_free(report_samples *samples);

/* The body of the text report. */
void page_profile(const struct page *page, const struct report *report);
