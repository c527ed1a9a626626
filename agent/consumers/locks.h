/* What the lock analysis's two halves, in the agent and in the daemon, tell each other. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "agent/arena.h"
#include "agent/stack_id.h"
#include "stats/lock_accounts.h"

struct locks_constants {
	uint64_t start_ticks;
	uint32_t tables; /* where the struct lock_tables is in the arena */
	bool records_all;
	bool shares_memory; /* with several processes, a lock may be in memory that they share */
};

/* A thread's accounts, whose index is the thread's root. NULL if there is no room for them. */
static inline struct lock_thread *locks_thread_in(struct lock_tables *tables,
                                                  struct arena_thread *block, uint32_t instance,
                                                  int32_t pid, int32_t tid)
{
	uint32_t before = thread_root(block, instance), root = before;
	struct lock_thread *thread = lock_thread_for(tables, &root, pid, tid);

	if (unlikely(!before))
		thread_set_root(block, instance, root);
	return thread;
}

enum lock_action {
	ACTION_ACQUIRE,
	ACTION_RELEASE,
	ACTION_RETIRE,
	ACTION_WAIT_FOR_CONDITION,
	ACTION_END_WAIT, /* after a system call; the probe before it acquires or releases */
};

/* The library that a lock belongs to, which decides how its memory is read. */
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

/* Where a function named by --acquire or --release gets its lock's address. */
enum lock_place {
	PLACE_USUAL,                       /* as C's first argument */
	PLACE_NONE,                        /* it takes no argument, so there is one such lock */
	PLACE_REGISTER,                    /* plus the register's number */
	PLACE_STACK = PLACE_REGISTER + 32, /* plus the word, counted from the return address up */
	PLACES = 64,
};

enum lock_caller {
	CALLER_THREAD,
	CALLER_GOROUTINE, /* which is in a register */
	CALLER_GOROUTINE_IN_TLS,
};

struct lock_convention {
	uint8_t place : 6, caller : 2;
};

/* What a function of HotSpot's has as its first argument. */
enum lock_java_wait {
	JAVA_MONITOR,
	JAVA_PARKER, /* on which one thread sleeps, for java.util.concurrent */
};

/* What a function of Go's has as its first argument. */
enum lock_go_argument {
	GO_LOCK,
	GO_SEMAPHORE,
};

/* What a probed function does. It is packed into the id of the function's consumers. */
union lock_probe {
	uint32_t id;
	struct {
		uint8_t kind;  /* enum lock_kind */
		uint8_t flags; /* enum lock_call_flag */
		uint8_t action : 4, results : 4;
		union {
			uint8_t library;
			struct lock_convention convention; /* for LOCK_CUSTOM */
			uint8_t java;                      /* for LOCK_JAVA: enum lock_java_wait */
			uint8_t go;                        /* for LOCK_GO: enum lock_go_argument */
			bool sees_waits; /* for LOCK_FUTEX: waits are missed without this probe */
		};
	};
};

enum lock_question {
	/* With an address. The daemon adds its mapping to the thread's regions. */
	ASK_LOCK_REGION = ASK_STACK + 1,

	/* With a futex's address, its expected value and whether the wait is timed. The daemon
	 * enters the lock call that the thread has been in since before the probes went in. */
	ASK_LOCK_CALL,

	/* With a stack and a probe's id. The answer is the Java lock that the thread is about to
	 * wait for, or 0 if it is only idle. */
	ASK_JAVA_LOCK,
};
