/* A thread is inside each kind of lock function when sonde attaches. With "interrupted", they are
 * in a signal handler then, and go back to sleep afterwards. "restarted" adds SA_RESTART. */
#include "contend.h"

#include <semaphore.h>
#include <signal.h>
#include <stdint.h>

enum {
	KINDS = 5,
	WAIT_PRIVATE = 128,
	WAKE_PRIVATE = 129,
};

static pthread_mutex_t mutex, guard;
static pthread_cond_t condition;
static int has_news;
static pthread_rwlock_t rwlock;
static sem_t semaphore;
static struct own {
	long uses[3];
	atomic_int word;
} custom;
static atomic_int interrupted, attached;

TRACED void take_own(struct own *lock)
{
	while (atomic_exchange(&lock->word, 1))
		syscall(SYS_futex, &lock->word, WAIT_PRIVATE, 1, NULL);
	lock->uses[0]++;
}

TRACED void give_own(struct own *lock)
{
	lock->word = 0;
	CHECK(syscall(SYS_futex, &lock->word, WAKE_PRIVATE, 1) >= 0);
}

TRACED static void use_mutex(void)
{
	CHECK(pthread_mutex_lock(&mutex) == 0 && pthread_mutex_unlock(&mutex) == 0);
}

TRACED static void use_rwlock(void)
{
	CHECK(pthread_rwlock_wrlock(&rwlock) == 0 && pthread_rwlock_unlock(&rwlock) == 0);
}

TRACED static void use_semaphore(void)
{
	while (sem_wait(&semaphore))
		continue;
	CHECK(sem_post(&semaphore) == 0);
}

TRACED static void use_custom(void)
{
	take_own(&custom);
	give_own(&custom);
}

TRACED static void use_condition(void)
{
	CHECK(pthread_mutex_lock(&guard) == 0);
	while (!has_news)
		CHECK(pthread_cond_wait(&condition, &guard) == 0);
	CHECK(pthread_mutex_unlock(&guard) == 0);
}

static void (*const users[KINDS])(void) = {use_mutex, use_rwlock, use_semaphore, use_custom,
                                           use_condition};
static struct rival rivals[KINDS];

static void await_sleepers(void)
{
	await_sleeper(&rivals[0], &mutex);
	await_sleeper(&rivals[1], &rwlock);
	await_sleeper(&rivals[2], &semaphore);
	await_sleeper(&rivals[3], &custom);
	await_futex(rivals[4].tid, NULL, SIZE_MAX); /* musl's is on the stack */
}

static void stay_for_attach(int number)
{
	(void)number;
	interrupted++;
	while (!attached)
		sleep_us(1000);
}

int main(int argc, char **argv)
{
	CHECK(argc > 1 && sem_init(&semaphore, 0, 0) == 0);
	struct sigaction action = {.sa_handler = stay_for_attach,
	                           .sa_flags = has_argument(argv, "restarted") ? SA_RESTART : 0};

	CHECK(sigaction(SIGUSR1, &action, NULL) == 0);
	CHECK(pthread_mutex_lock(&mutex) == 0 && pthread_rwlock_wrlock(&rwlock) == 0);
	take_own(&custom);
	for (int i = 0; i < KINDS; i++)
		start_rival(&rivals[i], users[i]);
	await_sleepers();
	for (int i = 0; i < KINDS && !has_argument(argv, "asleep"); i++) {
		CHECK(pthread_kill(rivals[i].thread, SIGUSR1) == 0);
		while (interrupted <= i)
			sleep_us(100);
	}
	await_attach();
	attached = 1;
	await_sleepers();
	sleep_us(50000);
	CHECK(pthread_mutex_unlock(&mutex) == 0 && pthread_rwlock_unlock(&rwlock) == 0);
	CHECK(sem_post(&semaphore) == 0);
	give_own(&custom);
	CHECK(pthread_mutex_lock(&guard) == 0);
	has_news = 1;
	CHECK(pthread_cond_signal(&condition) == 0 && pthread_mutex_unlock(&guard) == 0);
	for (int i = 0; i < KINDS; i++) {
		join_rival(&rivals[i]);
		users[i]();
	}
	await_detach();
	return 0;
}
