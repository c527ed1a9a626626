/* Making a stopped thread do system calls of ours.
 *
 * It does them from a stub that afterwards restores its registers and signal mask from its stack,
 * so that it comes to no harm if we die halfway. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "tracer/cpu.h"
#include "tracer/memory.h"

struct error;
struct filters;
struct maps;

enum {
	INJECTION_SCRATCH_SIZE = 128
};

struct injection {
	pid_t tid;
	const struct memory *memory;
	uint64_t scratch;              /* that many bytes in the target, for arguments */
	const struct filters *filters; /* that judge each call, or NULL if none does */

	struct cpu saved; /* what it will go on with: see tracer/rseq.h */

	/* Private. */
	uint64_t stub, stack, mask;
	bool suspended, broken;
};

/* Gives an injection in some stopped thread, for code that may turn out to need none; or NULL. */
typedef struct injection *injection_source(void *context, struct error *err);

/* The stub goes in the unused end of some mapping of code. Returns that place, or 0. */
uint64_t injection_find_room(const struct memory *memory, const struct maps *maps);
uint64_t injection_room_of(const struct memory *memory, pid_t tid); /* reads the maps itself */

/* For a stub that a dead sonde left there. */
bool injection_left_stub(const struct memory *memory, uint64_t room);
bool injection_is_in_stub(uint64_t room, uint64_t pc);
void injection_wipe(const struct memory *memory, uint64_t room);

/* The thread must be in a quiet stop. Its seccomp filters are added to `filters`. */
bool injection_begin(struct injection *injection, pid_t tid, const struct memory *memory,
                     uint64_t room, struct filters *filters, struct error *err);

/* Returns the call's result, which is a negated errno on failure; -ESRCH if the thread is gone.
 * A call that a filter might kill for is not made, and gives -EPERM. Where the filter is sonde's
 * own, that is any call that tracer/own_filter.c does not list. */
int64_t injection_call(struct injection *injection, long number,
                       const uint64_t args[SYSCALL_ARGUMENTS]);
#define inject(injection, number, ...)                                                             \
	injection_call(injection, number, (uint64_t[SYSCALL_ARGUMENTS]){__VA_ARGS__})

/* Whether the filters let the call through, in each form that sonde uses. */
bool injection_allows(const struct injection *injection, long number);

/* Leaves the thread as it was, in a new quiet stop that is collected, and says whether that is a
 * group stop. False if the thread is ending, which the caller will learn from its next stop. */
bool injection_end(struct injection *injection, bool *group_stopped);
