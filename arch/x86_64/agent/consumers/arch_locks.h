/* Where glibc and musl keep the fields of locks and threads on x86-64. Freestanding. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum {
	GLIBC_MUTEX_DEPTH = 1, /* indexes of 32-bit words */
	GLIBC_MUTEX_OWNER = 2,
	GLIBC_MUTEX_TYPE = 4,
	GLIBC_RWLOCK_PHASE = 2,
	GLIBC_RWLOCK_WRITERS = 3,
	GLIBC_RWLOCK_OWNER = 6,
	OLD_RWLOCK_READERS = 1,
	OLD_RWLOCK_QUEUED_WRITERS = 5,
	MUSL_MUTEX_STATE = 1,
	MUSL_MUTEX_DEPTH = 5,

	/* How far into a thread's record the word is on which another thread joins it. Each record
	 * starts with its own address. */
	GLIBC_JOIN_OFFSET = 720,
	MUSL_JOIN_OFFSET = 56,
};

static inline bool glibc_spinlock_is_taken(uint32_t word)
{
	return (int32_t)word <= 0;
}
