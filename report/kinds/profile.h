/* The figures of `sonde profile`. The rules at the top of report/report.h apply. */
#pragma once
#include "report/report.h"

struct page;

struct report_sample {
	report_stack stack;
	uint64_t count;
	bool waiting;  /* off the CPU */
	char *syscall; /* that it waited in, such as "futex" */
	int tid;       /* optional */
};

struct report_profile {
	uint64_t hz;
	bool wall;     /* waiting threads were sampled too */
	char *sampler; /* "perf_event" or "ptrace" */
	VEC(struct report_sample) samples;
};

extern const struct report_kind report_kind_profile;
extern const struct schema report_profile_schema;

#define report_profile(report) REPORT_PART(report, &report_kind_profile, struct report_profile)

/* The body of the text report. */
void page_profile(const struct page *page, const struct report *report);
