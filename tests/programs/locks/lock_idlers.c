/* Threads wait for three condition variables, from before the attach until the end. */
#include "contend.h"

static pthread_mutex_t guard;
static pthread_cond_t untimed, timed, shared;
static pthread_cond_t *const awaited[] = {&untimed, &timed, &untimed, &shared, &timed, &untimed};
static size_t arrived;

static void idle(void)
{
	struct timespec deadline = in_ms(3600L * 1000);

	CHECK(pthread_mutex_lock(&guard) == 0);
	for (pthread_cond_t *condition = awaited[arrived++];;)
		CHECK(condition == &timed ? !pthread_cond_timedwait(condition, &guard, &deadline)
		                          : !pthread_cond_wait(condition, &guard));
}

int main(void)
{
	static struct rival rivals[sizeof awaited / sizeof *awaited];
	pthread_condattr_t attributes;

	CHECK(!pthread_condattr_init(&attributes));
	CHECK(!pthread_condattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
	CHECK(!pthread_cond_init(&shared, &attributes));
	for (size_t i = 0; i < sizeof rivals / sizeof *rivals; i++) {
		start_rival(&rivals[i], idle);
		await_state(rivals[i].tid, 'S');
	}
	await_attach();
	return 0;
}
