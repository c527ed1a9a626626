/* The tables in which the traced threads keep their locks' accounts. Freestanding.
 * Times are nanoseconds since the analysis began. */
#pragma once
#include "stats/lock_memo.h"
#include "stats/stack_nodes.h"

enum {
	LOCK_LIMIT = 1 << LOCK_INDEX_BITS,
	LOCK_TALLY_LIMIT = 1 << 18,
	LOCK_QUIET_LIMIT = 1 << 19,
	LOCK_ORDER_LIMIT = 1 << 17,
	LOCK_THREAD_LIMIT = 1 << 14,
	LOCK_LANES = 8, /* threads spread over these, so as not to contend for sonde's own memory */
	LOCK_RING_SIZE = 1 << 15,
	LOCK_CALLS_NESTED = 4,
	LOCK_HOLDS_KEPT = 40,
	LOCK_GATES_KEPT = 4,
	LOCK_REGIONS_KEPT = 8,
	LOCK_TALLIES_KEPT = 64,
	LOCK_KIND_SHIFT = 56,
};

enum lock_kind {
	LOCK_NONE,
	LOCK_MUTEX,
	LOCK_RWLOCK,
	LOCK_SPINLOCK,
	LOCK_SEMAPHORE,
	LOCK_CUSTOM,
	LOCK_CONDITION,

	/* Of these, only the waits are seen. */
	LOCK_FUTEX,
	LOCK_JAVA,
	LOCK_GIL,
	LOCK_GO,
	LOCK_KINDS,
};

static inline bool lock_kind_only_waits(enum lock_kind kind)
{
	return kind >= LOCK_FUTEX;
}

/* Whether the thread that holds such a lock may be known. */
static inline bool lock_kind_has_owner(enum lock_kind kind)
{
	return !lock_kind_only_waits(kind) || kind == LOCK_JAVA;
}

enum lock_flag {
	LOCK_EVENTFUL = 1 << 0, /* its struct lock_waits is in use */
	LOCK_OWED = 1 << 1,     /* a waiter gave up, and the holder has yet to be blamed */
	LOCK_RETIRED = 1 << 2,  /* destroyed: `successor` is the lock at its address now, or 0 */
	LOCK_POOLED = 1 << 3,   /* stands for several locks that had this address in turn */
	LOCK_HAS_SECOND_WORD = 1 << 4, /* threads also sleep on the futex that follows this one */
	LOCK_TURNS_TELL = 1 << 5,      /* see struct lock_futex_wait */

	/* Of a semaphore: see lock_semaphore_is_lock. */
	LOCK_GIVEN_BACK = 1 << 6, /* a thread that had taken it has posted to it */
	LOCK_POSTED = 1 << 7,     /* a thread that had not taken it has posted to it */
	LOCK_SIGNALS = 1 << 8,    /* a wait on it was surely for an event */

	LOCK_GUARDS_GIL = 1 << 9, /* the mutex under which CPython takes and drops its GIL */
};

/* All the data that an uncontended lock needs. The key is its address, with the kind in the top
 * byte, and its address space: a pid or, with LOCK_SHARED_SPACE, memory that processes share. */
#define LOCK_SHARED_SPACE (UINT32_C(1) << 31)
struct lock {
	_Alignas(CACHE_LINE) struct shared_key key;
	uint64_t queue; /* see lock_queue_waited_ns */
	uint64_t acquisitions, hold_ns;
	union {
		uint64_t since_ns; /* when the last holder got it */
		uint32_t successor;
		struct {
			uint32_t wakes;  /* of a futex */
			uint32_t passes; /* wakes by a thread that had waited for it */
		};
	};
	int32_t owner; /* the thread that holds it alone; of a custom lock, the last to get it */
	uint32_t first_stack;
	uint16_t sharers;    /* holders of a lock that may have several */
	uint16_t handovers;  /* goes up at each release that someone was waiting for */
	uint16_t generation; /* goes up when the threads' records of holding it become false */
	uint16_t flags;
};

/* The rest of a lock, under the same index. */
struct lock_waits {
	uint64_t contentions, failures, wait_ns;
	uint64_t blamed_ns;     /* how much of the queue's waiting the holders have been charged */
	uint32_t last_releaser; /* 1 + the stack to blame until the lock is taken again */
	union {
		uint32_t writers; /* that are asking for a rwlock */
		int32_t likeness; /* how like a lock a futex is: the sum of its signs */
	};
};

enum lock_role {
	TALLY_WAITER,    /* by stack, with the sum of the waits */
	TALLY_HOLDER,    /* by stack, with the sum of the waiting that it caused */
	TALLY_WAIT_TIME, /* by bucket, with the longest */
	TALLY_HOLD_TIME,
};

/* The key is the lock << 32 | the stack or bucket, and the role * LOCK_LANES + the lane. */
struct lock_tally {
	struct shared_key key;
	uint64_t count, ns;
};

/* A tally that has a cache line to itself. */
struct lock_lane_tally {
	_Alignas(CACHE_LINE) struct lock_tally tally;
};

/* The key is the held lock << 32 | the lock that was then asked for. */
struct lock_order {
	struct shared_key key;
	uint32_t stack;
	int32_t taker;                   /* the thread that has taken this order, if only one has */
	uint32_t gates[LOCK_GATES_KEPT]; /* see stats/lock_orders.h; 0 stands for none */
};

/* What a stack says about a wait that happens in it. */
enum lock_stack_role {
	STACK_UNKNOWN,
	STACK_LOCK,
	STACK_LIKELY_LOCK,
	STACK_LIKELY_IDLE,
	STACK_IDLE_UNLESS_TAKEN, /* decided once, by the futex's value */
	STACK_IDLE,
	STACK_IN_CPYTHON,  /* a call on the interpreter's own state, where the GIL is */
	STACK_ENDS_THREAD, /* CPython's release of the lock on which a thread is joined */
};

/* A stack's node holds the role in its low bits, and lock_stack_call_kind above them. */
enum {
	LOCK_ROLE_BITS = 4
};

/* A wait or a hold, for the timeline. */
struct lock_episode {
	uint32_t sequence; /* one more than its place in the ring, written last */
	uint32_t lock, stack;
	int32_t pid, tid;
	uint8_t holding;
	uint64_t start_ns, duration_ns;
};

struct lock_ring {
	_Alignas(CACHE_LINE) uint32_t written;
	_Alignas(CACHE_LINE) uint32_t read;
	uint64_t refused[64]; /* episodes that had no room, by the log2 of their duration */
	struct lock_episode episodes[LOCK_RING_SIZE];
};

enum lock_call_flag {
	CALL_SHARED = 1 << 0, /* asks to read */
	CALL_TRY = 1 << 1,
	CALL_TIMED = 1 << 2,
	CALL_BUSY = 1 << 3,   /* the lock was taken when the call began */
	CALL_FREE = 1 << 4,   /* the lock was certainly free then */
	CALL_EARLY = 1 << 5,  /* the call began before the tracing did */
	CALL_QUEUED = 1 << 6, /* it counts in the lock's queue */
	CALL_ON_CONDITION = 1 << 7,
};

/* A call that asks for a lock, and has not returned. */
struct lock_call {
	uint64_t sp, return_address, function;
	uint64_t address; /* of the lock; in a condition wait, of the mutex */
	uint64_t start_ns;
	uint64_t overhead_ns; /* the actor's at that time, if the lock was free */
	uint32_t lock, condition, stack;
	uint16_t handovers; /* the lock's, when the call began */
	uint8_t kind, flags, library, results;
};

struct lock_hold {
	uint32_t lock;
	uint16_t generation;
	uint8_t shared;
	uint32_t depth;
	uint64_t since_ns, overhead_ns;
	uint64_t waited_ns;          /* the queue's total waiting when the hold began */
	uint64_t sp, return_address; /* of the call that got it */
};

/* A mapping. In shared memory, address + shift is where the first process to use it has the same
 * byte, which gives a lock one key in all processes. */
struct lock_region {
	uint64_t start, end, shift;
	uint32_t space;
};

/* The key is the address of a goroutine's record, and its process. */
struct lock_goroutine {
	struct shared_key key;
	uint32_t thread;
};

/* A goroutine has a record like a thread's, whose `tid` is its index in the table plus this. */
enum {
	LOCK_GOROUTINE_ID = 1 << 30
};

/* Where a Java thread finds the object that it is about to wait for. The daemon fills it in. */
struct lock_java_thread {
	uint64_t collections; /* the address of their count */
	uint64_t handle;      /* the address of the pointer to its Thread */
	uint32_t blocker_offset;
	uint16_t monitor_object; /* the offset of the handle in a monitor */
	uint8_t reference_size;
};

/* Only one thread writes this at a time. When another takes it over, the counts carry on. */
struct lock_thread {
	_Alignas(CACHE_LINE) int32_t pid, tid; /* tid is 0 once it has ended */
	uint32_t call_count, hold_count;
	uint64_t events, recorded;
	/* The quiet tally that its last hold has yet to be added to, or 0. It is cleared before
	 * that is done, so read it after the tallies. */
	uint32_t uncounted;
	struct stack_bounds stack_bounds;
	struct lock_call calls[LOCK_CALLS_NESTED];
	struct lock_hold holds[LOCK_HOLDS_KEPT];
	struct lock_region regions[2][LOCK_REGIONS_KEPT]; /* private, then shared */
	uint32_t early_gates; /* how many locks it has released that it was not seen to take */
	uint32_t last_futex;  /* the lock that it waited for last */
	int32_t runs_on;      /* the thread that a goroutine was last seen on */
	uint64_t stack_top;   /* the top of the goroutine's stack at that time */
	struct lock_java_thread java;
	uint32_t recent_tallies[LOCK_TALLIES_KEPT]; /* quiet ones, by their lock and bucket */
};

enum lock_loss {
	LOCK_LOST_LOCKS,
	LOCK_LOST_THREADS,
	LOCK_LOST_CALLS,
	LOCK_LOST_TALLIES,
	LOCK_LOSS_KINDS,
};

struct lock_tables {
	uint64_t shortest_episode_ns; /* the daemon has no use for shorter ones */
	_Alignas(CACHE_LINE) uint64_t lost[LOCK_LOSS_KINDS];
	uint32_t thread_count, retired_count;

	SHARED_TABLE(struct lock, LOCK_LIMIT) locks;
	SHARED_TABLE(struct lock_lane_tally, LOCK_TALLY_LIMIT) tallies;
	SHARED_TABLE(struct lock_tally, LOCK_QUIET_LIMIT)
	quiet_tallies; /* uncontended holds, in lane 0 */
	SHARED_TABLE(struct lock_order, LOCK_ORDER_LIMIT) orders;
	struct stack_nodes stacks;
	SHARED_TABLE(struct lock_goroutine, LOCK_THREAD_LIMIT) goroutines;
	struct lock_memo java_rows;     /* by object and collection */
	struct lock_memo java_sleepers; /* the lock of a monitor, or the thread of a Parker */
	struct lock_waits waits[LOCK_LIMIT];
	struct lock_ring rings[LOCK_LANES];
	struct lock_thread threads[LOCK_THREAD_LIMIT];
};

static inline enum lock_stack_role lock_stack_role(const struct lock_tables *tables, uint32_t stack)
{
	return shared_entry(tables->stacks.table, stack)->role % (1 << LOCK_ROLE_BITS);
}

/* For the stack of a futex call: the kind of the lock function that it is in, or LOCK_NONE. */
static inline enum lock_kind lock_stack_call_kind(const struct lock_tables *tables, uint32_t stack)
{
	return shared_entry(tables->stacks.table, stack)->role >> LOCK_ROLE_BITS;
}

static inline uint64_t lock_key_for(uint64_t address, enum lock_kind kind)
{
	return (address & ((UINT64_C(1) << LOCK_KIND_SHIFT) - 1)) | (uint64_t)kind
	                                                                    << LOCK_KIND_SHIFT;
}

static inline uint64_t lock_address(const struct lock *lock)
{
	return lock_key_for(lock->key.wide, LOCK_NONE);
}

static inline enum lock_kind lock_kind(const struct lock *lock)
{
	uint64_t kind = lock->key.wide >> LOCK_KIND_SHIFT;

	return kind < LOCK_KINDS ? (enum lock_kind)kind : LOCK_NONE;
}

/* A lock's queue is one word. Its low bits count the threads that are asking for the lock. The
 * others hold the sum of the times at which waits ended, less the sum of those at which they began.
 * So one addition joins or leaves the queue, and one load tells how much waiting there has been in
 * all, waits in progress included. That total wraps: compare two with lock_queue_difference_ns. */
enum {
	LOCK_QUEUE_BITS = 16
};

static inline unsigned lock_queue_length(uint64_t queue)
{
	return (uint16_t)queue;
}

static inline uint64_t lock_queue_waited_ns(uint64_t queue, uint64_t now_ns)
{
	return (queue >> LOCK_QUEUE_BITS) + lock_queue_length(queue) * now_ns;
}

/* How much more waiting `later` has than `earlier`, or 0 if it has less. */
static inline uint64_t lock_queue_difference_ns(uint64_t later, uint64_t earlier)
{
	int64_t difference = (int64_t)((later - earlier) << LOCK_QUEUE_BITS) >> LOCK_QUEUE_BITS;

	return difference > 0 ? (uint64_t)difference : 0;
}
