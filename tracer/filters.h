/* What is known of a process's seccomp filters, and what they would do with a call of sonde's.
 *
 * A filter is known if it was read from the kernel (which takes CAP_SYS_ADMIN), was seen as the
 * process installed it, or is the one that sonde itself runs under. The threads of a process may
 * have different filters. All are kept together, so a call that is fatal for one thread counts as
 * fatal. */
#pragma once
#include <linux/filter.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/vec.h"

struct memory;
struct status;

typedef VEC(struct sock_filter) filter_program;

/* A zeroed one knows of no filter. */
struct filters {
	VEC(filter_program) programs;
	unsigned known;  /* a thread that has no more filters than this has only known ones */
	unsigned most;   /* the most that any thread was found to have */
	bool has_ours;   /* the first of them are sonde's own: see tracer/own_filter.h */
	bool is_strict;  /* a thread is in seccomp's strict mode */
	bool is_unknown; /* a thread has a filter that is not known */
	bool is_trusted; /* the user says that an unknown filter allows the basic calls */
};

enum call_fate {
	FATE_ALLOWED,
	FATE_FAILS,
	FATE_FATAL, /* it kills, raises SIGSYS or waits for a supervisor; or that is not known */
};

/* Adds a thread's filters. If the kernel lets sonde read them, the thread must be stopped. */
void filters_learn(struct filters *filters, pid_t tid, const struct status *status);

/* Adds the struct sock_fprog at addr. False if there is none. */
bool filters_add_from(struct filters *filters, const struct memory *memory, uint64_t addr);

/* What would happen to a call with those arguments, made by the instruction just before pc. */
enum call_fate filters_judge(const struct filters *filters, long number, const uint64_t *args,
                             uint64_t pc);

/* The worst fate of the forms in which sonde makes that call. */
enum call_fate filters_judge_samples(const struct filters *filters, long number, uint64_t pc);

void filters_copy(struct filters *copy, const struct filters *filters);
void filters_free(struct filters *filters);
