/* A storm of SIGALRM at one thread. The handler arms the next signal, now and then a
 * millisecond away, so the thread makes progress however slow a handler becomes under a tracer. */
#pragma once
#include "check.h"

static __thread timer_t storm_timer;
static __thread uint64_t storm_seed;

static inline void storm_rearm(void)
{
	long within = next_random(&storm_seed) % 32 ? 50000 : 1000000;
	struct itimerspec once = {{0, 0}, {0, 10000 + (long)(next_random(&storm_seed) % within)}};
	CHECK(timer_settime(storm_timer, 0, &once, NULL) == 0);
}

static inline void storm_start(void)
{
	struct sigevent event;
	memset(&event, 0, sizeof event);
	event.sigev_notify = SIGEV_THREAD_ID;
	event.sigev_signo = SIGALRM;
	event._sigev_un._tid = syscall(SYS_gettid);
	CHECK(timer_create(CLOCK_MONOTONIC, &event, &storm_timer) == 0);
	storm_rearm();
}

/* The thread gets no more SIGALRM after this. */
static inline void storm_stop(void)
{
	sigset_t alarm;
	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	CHECK(pthread_sigmask(SIG_BLOCK, &alarm, NULL) == 0);
	CHECK(timer_delete(storm_timer) == 0);
}
