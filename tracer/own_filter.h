/* Finds out which system calls the seccomp filter on sonde itself would kill for, by making each of
 * them once in a child. The answers also hold for a target that has the same filter. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tracer/cpu.h"

enum call_use {
	CALL_IN_SONDE, /* sonde makes it, and can do without */
	CALL_BASIC,    /* sonde makes the target call it, as nearly every program does */
	CALL_EXTRA,    /* sonde makes the target call it, and can do without */
};

/* A system call with the flags that sonde passes, and other arguments that give it no effect. */
struct sample_call {
	const char *name;
	long number;
	enum call_use use;
	uint64_t args[SYSCALL_ARGUMENTS];
};

/* Every call that sonde may cause in a target is listed, some in several forms. */
const struct sample_call *own_filter_samples(size_t *count);
const struct sample_call *own_filter_sample(long number); /* its first form, or NULL */

/* Whether the call is listed, and no form of it killed the child. It may still fail. */
bool own_filter_tolerates(long number);

/* A filter that allows Unix sockets may still kill for a socket of another family. */
bool own_filter_tolerates_netlink(void);

/* Runs `steps` in a child, which records its progress in *step. True if the child reached
 * the end. */
bool own_filter_run_child(void (*steps)(volatile size_t *step), size_t *step);
