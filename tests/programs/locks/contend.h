/* Contention that does not depend on the scheduler: a holder lets go only once its rival waits. */
#pragma once
#include "check.h"

#include <stdatomic.h>

/* A thread that is about to ask for a lock. */
struct rival {
	pthread_t thread;
	void (*body)(void);
	atomic_int tid;
	long ran_ns; /* how long the body took */
};

static inline void *run_rival(void *argument)
{
	struct rival *rival = argument;
	long start = now_ns();

	rival->tid = syscall(SYS_gettid);
	rival->body();
	rival->ran_ns = now_ns() - start;
	return NULL;
}

static inline void start_rival(struct rival *rival, void (*body)(void))
{
	rival->body = body;
	rival->tid = 0;
	rival->thread = start_thread(run_rival, (long)rival);
	while (!rival->tid)
		sleep_us(100);
}

/* Returns once a thread sleeps on a futex within some object. */
static inline void await_futex(pid_t tid, const volatile void *object, size_t size)
{
	char path[64];

	snprintf(path, sizeof path, "/proc/%d/syscall", tid);
	for (;; sleep_us(200)) {
		FILE *file = fopen(path, "r");
		unsigned long addr = 0;
		long number = 0;

		CHECK(file);
		int fields = fscanf(file, "%ld %lx", &number, &addr);

		fclose(file);
		if (fields == 2 && addr - (unsigned long)object < size)
			return;
	}
}

#define await_sleeper(rival, lock) await_futex((rival)->tid, lock, sizeof *(lock))

/* Returns once a thread has spun for some milliseconds. */
static inline void await_spinner(struct rival *rival)
{
	struct timespec used;
	clockid_t clock;

	CHECK(pthread_getcpuclockid(rival->thread, &clock) == 0);
	do {
		sleep_us(500);
		CHECK(clock_gettime(clock, &used) == 0);
	} while (used.tv_sec == 0 && used.tv_nsec < 8000000);
}

static inline long join_rival(struct rival *rival)
{
	join_thread(rival->thread);
	return rival->ran_ns;
}

static inline struct timespec in_ms(long ms)
{
	struct timespec t;

	clock_gettime(CLOCK_REALTIME, &t);
	t.tv_nsec += ms * 1000000;
	t.tv_sec += t.tv_nsec / 1000000000;
	t.tv_nsec %= 1000000000;
	return t;
}
