/* A profile's samples, summed in several ways. Everything here borrows from the report. */
#pragma once
#include "report/kinds/profile.h"
#include "report/report.h"

struct share {
	const char *name;                   /* of the function or system call */
	const struct report_sample *sample; /* one of those counted */
	uint64_t self;                      /* samples taken in it */
	uint64_t total;                     /* samples with it on the stack, each counted once */
};

typedef VEC(struct share) share_list; /* the heaviest first; release with vec_free() */

/* What shares are of: every sample, including those that narrowing has left out. */
uint64_t shares_sample_count(const struct report *report);

share_list shares_by_function(const struct report *report);

/* For a profile of the whole system. `self` is the samples that were running. */
share_list shares_by_group(const struct report *report);

/* Sums the waits by their group, and by that of their waker and where that woke them. */
share_list shares_by_waker(const struct report *report);

/* A stack's outermost frame, which is its group's; and the function that best says why it woke. */
const char *shares_group_of(const report_stack *stack);
const char *shares_waking_place(const struct report *report, const report_stack *stack);

/* Sums the samples of waiting threads. The name is NULL for a wait outside any system call. */
share_list shares_by_syscall(const struct report *report);

/* Sums the samples with the same functions and the same wait, whatever their lines and threads. */
share_list shares_by_path(const struct report *report);
