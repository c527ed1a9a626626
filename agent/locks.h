/* What the lock analysis's two halves, in the agent and in the daemon, tell each other. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct locks_constants {
	uint64_t start_ticks;
	uint32_t tables; /* where the struct lock_tables is in the arena */
	bool records_all;
	bool shares_memory; /* with several processes, a lock may be in memory that they share */
};

enum lock_action {
	ACTION_ACQUIRE,
	ACTION_RELEASE,
	ACTION_RETIRE,
	ACTION_WAIT_FOR_CONDITION,
};

/* Whose locks they are, which tells what their memory means. */
enum lock_library {
	LIBRARY_UNKNOWN,
	LIBRARY_GLIBC,
	LIBRARY_MUSL,
	LIBRARY_OLD_GLIBC, /* for a rwlock from before glibc 2.25, which laid it out anew */
};

enum lock_results {
	RESULTS_ERRNO,     /* 0, or an errno value */
	RESULTS_MINUS_ONE, /* 0, or -1 */
	RESULTS_C11,       /* thrd_success and the others */
	RESULTS_NONE,      /* it always gets the lock */
};

/* What a probed function does: the id of its consumers. */
union lock_probe {
	uint32_t id;
	struct {
		uint8_t kind;  /* enum lock_kind */
		uint8_t flags; /* enum lock_call_flag */
		uint8_t action : 4, results : 4;
		uint8_t library;
	};
};

enum lock_question {
	/* With the place of the lock call's return address, and an acquirer (see struct
	 * lock_actor). The answer is a stack, which is in the tables from then on. */
	ASK_LOCK_STACK,
	/* With an address. The daemon adds its mapping to the thread's regions. */
	ASK_LOCK_REGION,
};

/* The key of the node that a stack's innermost frame hangs from. Its `narrow` is 0. */
static inline uint64_t lock_stack_root(uint64_t acquirer)
{
	return acquirer | UINT64_C(1) << 63;
}
