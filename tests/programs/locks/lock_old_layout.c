/* Rwlocks in the layout that glibc had before 2.25, in place of the C library's. When sonde
 * attaches, a writer and a reader are deadlocked on them. */
#include "contend.h"

#include <limits.h>
#include <linux/futex.h>

struct old_rwlock {
	atomic_int guard, readers, readers_wakeup, writer_wakeup, readers_queued, writers_queued;
	atomic_int writer;
};

static pthread_rwlock_t first, second, read_only;
static pthread_barrier_t both_hold;

/* By this name, sonde knows the code for glibc's. */
TRACED void __pthread_initialize_minimal(void); /* NOLINT(bugprone-reserved-identifier) */
TRACED void __pthread_initialize_minimal(void)  /* NOLINT(bugprone-reserved-identifier) */
{
}

static void queue(atomic_int *count, atomic_int *wakeup, int seen)
{
	++*count;
	syscall(SYS_futex, wakeup, FUTEX_WAIT_PRIVATE, seen, NULL);
	--*count;
}

TRACED int pthread_rwlock_wrlock(pthread_rwlock_t *opaque)
{
	struct old_rwlock *lock = (struct old_rwlock *)opaque;

	for (int seen; seen = lock->writer_wakeup, lock->writer || lock->readers;)
		queue(&lock->writers_queued, &lock->writer_wakeup, seen);
	lock->writer = (int)syscall(SYS_gettid);
	return 0;
}

TRACED int pthread_rwlock_rdlock(pthread_rwlock_t *opaque)
{
	struct old_rwlock *lock = (struct old_rwlock *)opaque;

	for (int seen; seen = lock->readers_wakeup, lock->writer;)
		queue(&lock->readers_queued, &lock->readers_wakeup, seen);
	lock->readers++;
	return 0;
}

TRACED int pthread_rwlock_unlock(pthread_rwlock_t *opaque)
{
	struct old_rwlock *lock = (struct old_rwlock *)opaque;

	if (lock->writer)
		lock->writer = 0;
	else if (--lock->readers)
		return 0;
	int writers = lock->writers_queued;

	KEEP(lock); /* so that the count is read at its own offset, as in glibc's code */
	atomic_int *wakeup = writers ? &lock->writer_wakeup : &lock->readers_wakeup;

	++*wakeup;
	syscall(SYS_futex, wakeup, FUTEX_WAKE_PRIVATE, INT_MAX);
	return 0;
}

TRACED static void write_second(void)
{
	CHECK(pthread_rwlock_wrlock(&first) == 0);
	pthread_barrier_wait(&both_hold);
	CHECK(pthread_rwlock_wrlock(&second) == -1);
}

TRACED static void read_first(void)
{
	CHECK(pthread_rwlock_wrlock(&second) == 0);
	pthread_barrier_wait(&both_hold);
	CHECK(pthread_rwlock_rdlock(&first) == -1);
}

int main(void)
{
	static struct rival writer, reader;

	((struct old_rwlock *)&second)->writer_wakeup = 1000; /* as after much use */
	pthread_barrier_init(&both_hold, NULL, 2);
	start_rival(&writer, write_second);
	start_rival(&reader, read_first);
	await_sleeper(&writer, &second);
	await_sleeper(&reader, &first);
	await_attach();
	for (int i = 0; i < 3; i++)
		CHECK(pthread_rwlock_rdlock(&read_only) == 0);
	for (int i = 0; i < 3; i++)
		CHECK(pthread_rwlock_unlock(&read_only) == 0);
	await_detach();
	_exit(0);
}
