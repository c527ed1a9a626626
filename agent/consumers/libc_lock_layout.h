/* What the memory of glibc's and musl's locks means. Programs embed these locks, and both
 * libraries share them between processes, so the layouts hardly ever change. Freestanding. */
#pragma once
#include "agent/consumers/arch_locks.h"
#include "agent/consumers/locks.h"
#include "stats/lock_accounts.h"

enum {
	LOCK_WORDS_MAX = 7,
	FUTEX_OWNER_BITS = 0x3fffffff,

	GLIBC_TYPE_BITS = 3,
	GLIBC_TYPE_RECURSIVE = 1,
	GLIBC_TYPE_CHECKING = 2,
	GLIBC_TYPE_ROBUST = 16,
	GLIBC_TYPE_INHERITING = 32,
	GLIBC_TYPE_PROTECTING = 64,
	GLIBC_CEILING_BITS = 19,
	GLIBC_WRITE_PHASE = 1,
	GLIBC_WRITE_LOCKED = 2,
	GLIBC_READERS_SHIFT = 3,
	MUSL_TYPE_BITS = 15,
	MUSL_TYPE_RECURSIVE = 1,
	MUSL_COUNT_BITS = 0x7fffffff, /* all set in a rwlock that a writer has */
};

/* Linux's errno values, and C11's results as both libraries number them. */
enum {
	LOCK_ERROR_BUSY = 16,
	LOCK_ERROR_TIMED_OUT = 110,
	LOCK_ERROR_OWNER_DEAD = 130,
	C11_TIMED_OUT = 4,
};

static inline enum lock_outcome lock_outcome_of(enum lock_results results, int result)
{
	if (likely(!result) || results == RESULTS_NONE)
		return LOCK_ACQUIRED;
	if (results == RESULTS_ERRNO && result == LOCK_ERROR_OWNER_DEAD)
		return LOCK_ACQUIRED;
	if (results == RESULTS_MINUS_ONE ||
	    result == (results == RESULTS_C11 ? C11_TIMED_OUT : LOCK_ERROR_TIMED_OUT))
		return LOCK_GAVE_UP;
	return LOCK_REFUSED;
}

/* How many words of a lock tell its state; 0 if it has nothing to tell. */
static inline unsigned lock_snapshot_words(enum lock_library library, enum lock_kind kind)
{
	if (library == LIBRARY_UNKNOWN || kind == LOCK_CUSTOM)
		return 0;
	if (kind == LOCK_MUTEX)
		return MUSL_MUTEX_DEPTH + 1;
	return library == LIBRARY_OLD_GLIBC ? GLIBC_RWLOCK_OWNER + 1 : 1;
}

static inline struct lock_snapshot mutex_snapshot(enum lock_library library,
                                                  const volatile uint32_t *words)
{
	struct lock_snapshot snapshot = {.known = true};

	if (library == LIBRARY_MUSL) {
		snapshot.taken = words[MUSL_MUTEX_STATE] & FUTEX_OWNER_BITS;
		snapshot.recursive = (words[0] & 3) == MUSL_TYPE_RECURSIVE;
		snapshot.checks_owner = words[0] & MUSL_TYPE_BITS;
		return snapshot;
	}
	uint32_t type = words[GLIBC_MUTEX_TYPE];

	snapshot.taken = words[0] & (type & GLIBC_TYPE_PROTECTING ? (1 << GLIBC_CEILING_BITS) - 1
	                                                          : FUTEX_OWNER_BITS);
	snapshot.recursive = (type & GLIBC_TYPE_BITS) == GLIBC_TYPE_RECURSIVE;
	snapshot.checks_owner = snapshot.recursive ||
	                        (type & GLIBC_TYPE_BITS) == GLIBC_TYPE_CHECKING ||
	                        type & (GLIBC_TYPE_ROBUST | GLIBC_TYPE_INHERITING);
	return snapshot;
}

/* A quicker test, by the mutex's first two words. Some free mutexes fail it. */
static inline bool mutex_is_surely_free(enum lock_library library, uint64_t start)
{
	union {
		uint64_t both;
		uint32_t words[2];
	} mutex = {start};

	if (likely(library == LIBRARY_GLIBC))
		return !mutex.words[0];
	return library == LIBRARY_MUSL && !mutex.words[MUSL_MUTEX_STATE];
}

static inline struct lock_snapshot lock_snapshot_of(enum lock_library library, enum lock_kind kind,
                                                    const volatile uint32_t *words)
{
	const uint32_t writing = GLIBC_WRITE_PHASE | GLIBC_WRITE_LOCKED;
	struct lock_snapshot snapshot = {.known = true};
	bool is_musl = library == LIBRARY_MUSL;

	if (kind == LOCK_MUTEX)
		return mutex_snapshot(library, words);
	uint32_t word = words[0], count = word & MUSL_COUNT_BITS;

	if (kind == LOCK_SPINLOCK) {
		snapshot.taken = is_musl ? word != 0 : glibc_spinlock_is_taken(word);
	} else if (kind == LOCK_SEMAPHORE) {
		snapshot.taken = !count || (is_musl && word == UINT32_MAX);
	} else if (is_musl) {
		snapshot.taken = count;
		snapshot.taken_alone = count == MUSL_COUNT_BITS;
	} else if (library == LIBRARY_OLD_GLIBC) {
		snapshot.taken_alone = words[GLIBC_RWLOCK_OWNER];
		snapshot.taken = snapshot.taken_alone || words[OLD_RWLOCK_READERS];
	} else {
		snapshot.taken = word & GLIBC_WRITE_LOCKED || word >> GLIBC_READERS_SHIFT;
		snapshot.taken_alone = (word & writing) == writing;
	}
	return snapshot;
}

/* Whether a recursive mutex's owner has taken it more than once. */
static inline bool lock_snapshot_is_nested(enum lock_library library, const uint32_t *words)
{
	return library == LIBRARY_MUSL ? words[MUSL_MUTEX_DEPTH] > 0 : words[GLIBC_MUTEX_DEPTH] > 1;
}

/* The thread that has the lock alone, as its own process numbers it; 0 if the lock does not say. */
static inline uint32_t lock_snapshot_owner(enum lock_library library, enum lock_kind kind,
                                           const uint32_t words[LOCK_WORDS_MAX])
{
	if (!lock_snapshot_words(library, kind) || kind == LOCK_SPINLOCK || kind == LOCK_SEMAPHORE)
		return 0;
	struct lock_snapshot snapshot = lock_snapshot_of(library, kind, words);

	if (kind == LOCK_RWLOCK)
		return library != LIBRARY_MUSL && snapshot.taken_alone ? words[GLIBC_RWLOCK_OWNER]
		                                                       : 0;
	if (library == LIBRARY_MUSL)
		return snapshot.checks_owner ? words[MUSL_MUTEX_STATE] & FUTEX_OWNER_BITS : 0;
	if (words[GLIBC_MUTEX_TYPE] & (GLIBC_TYPE_ROBUST | GLIBC_TYPE_INHERITING))
		return words[0] & FUTEX_OWNER_BITS;
	return snapshot.taken ? words[GLIBC_MUTEX_OWNER] : 0;
}

/* The lock for which a thread sleeps on the futex at addr, expecting that value. */
static inline uint64_t lock_around_futex(enum lock_library library, enum lock_kind kind,
                                         uint64_t addr, uint32_t expected)
{
	if (library == LIBRARY_MUSL && kind == LOCK_MUTEX)
		return addr - MUSL_MUTEX_STATE * sizeof(uint32_t);
	if (library != LIBRARY_OLD_GLIBC &&
	    (library != LIBRARY_GLIBC || kind != LOCK_RWLOCK || expected >> GLIBC_READERS_SHIFT))
		return addr;
	/* Both of glibc's layouts have the readers' and the writers' futexes in these places. */
	return addr - (addr % 8 ? GLIBC_RWLOCK_WRITERS : GLIBC_RWLOCK_PHASE) * sizeof(uint32_t);
}
