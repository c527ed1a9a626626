/* Semaphores that are locks, and others on which threads are idle. */
#include "contend.h"

#include <semaphore.h>

#define HOLD_US 20000

static sem_t guard, kept, parking, jobs, unused;

TRACED static void use_guard(void)
{
	CHECK(sem_wait(&guard) == 0 && sem_post(&guard) == 0);
}

TRACED static void want_kept(void)
{
	CHECK(sem_wait(&kept) == 0);
}

TRACED static void take_table_lock(void)
{
	CHECK(sem_wait(&parking) == 0);
}

TRACED static void serve(void)
{
	for (int job = 0; job < 2; job++)
		CHECK(sem_wait(&jobs) == 0);
}

TRACED static void stand_by(void)
{
	CHECK(sem_wait(&unused) == 0);
}

static void let_wait(struct rival *rival, void (*body)(void), sem_t *semaphore)
{
	start_rival(rival, body);
	await_sleeper(rival, semaphore);
	sleep_us(HOLD_US);
}

int main(void)
{
	static struct rival rivals[5];

	CHECK(sem_init(&guard, 0, 1) == 0 && sem_wait(&guard) == 0);
	let_wait(&rivals[0], use_guard, &guard);
	CHECK(sem_post(&guard) == 0);
	join_rival(&rivals[0]);

	CHECK(sem_init(&parking, 0, 0) == 0);
	let_wait(&rivals[1], take_table_lock, &parking);
	CHECK(sem_post(&parking) == 0);
	join_rival(&rivals[1]);

	CHECK(sem_init(&jobs, 0, 0) == 0);
	let_wait(&rivals[2], serve, &jobs);
	CHECK(sem_post(&jobs) == 0 && sem_post(&jobs) == 0);
	join_rival(&rivals[2]);

	CHECK(sem_init(&kept, 0, 1) == 0 && sem_wait(&kept) == 0);
	let_wait(&rivals[3], want_kept, &kept);
	CHECK(sem_init(&unused, 0, 0) == 0);
	let_wait(&rivals[4], stand_by, &unused);
	return 0;
}
