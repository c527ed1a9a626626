/* The layout of Go's locks. Freestanding. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* A Mutex is its state and a semaphore. A RWMutex is a Mutex, the writer's semaphore, the readers'
 * semaphore and two counts. */
enum {
	GO_MUTEX_SEMAPHORE_AT = 4,
	GO_WRITER_SEMAPHORE_AT = 8,
	GO_READER_SEMAPHORE_AT = 12,
	GO_TELLING_COUNT_AFTER = 8, /* from either of the last two */
};

/* The RWMutex that has this semaphore, given the count that follows it. After the writer's comes
 * the number of readers, from which a waiting writer has taken 2^30. After the readers' comes a
 * small number. */
static inline uint64_t go_rwmutex_around(uint64_t semaphore, int32_t count)
{
	return semaphore - (count < -(1 << 28) ? GO_WRITER_SEMAPHORE_AT : GO_READER_SEMAPHORE_AT);
}
