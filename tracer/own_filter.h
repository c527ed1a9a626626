/* What the seccomp filter that sonde itself runs under does with sonde's system calls. They are
 * tried once, in a child. A target that has the same filter gets the same answers. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tracer/cpu.h"

enum call_use {
	CALL_IN_SONDE, /* sonde makes it, and can do without */
	CALL_BASIC,    /* the target is made to; nearly every program does so by itself */
	CALL_EXTRA,    /* the target is made to, and sonde can do without */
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

/* Runs `steps` in a child, which stores in *step how far it has come. True if it ran to the end. */
bool own_filter_run_child(void (*steps)(volatile size_t *step), size_t *step);
