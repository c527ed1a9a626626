/* Pairs of locks that are taken in both orders, with and without an outer lock to make that safe.
 * With "early", the outer lock is held when sonde attaches. */
#include "contend.h"

#include <semaphore.h>
#include <stdbool.h>

struct pair {
	pthread_mutex_t first, second;
};

static struct pair gated, inside_two, two_gates, once_open, both_read, read_and_write, counted,
        early;
static pthread_mutex_t gate, other_gate;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static sem_t permits;

#define UNDER(take, give, lock, work) (CHECK(take(&(lock)) == 0), work, CHECK(give(&(lock)) == 0))
#define HOLDING(lock, work) UNDER(pthread_mutex_lock, pthread_mutex_unlock, lock, work)
#define READING(work) UNDER(pthread_rwlock_rdlock, pthread_rwlock_unlock, table, work)
#define WRITING(work) UNDER(pthread_rwlock_wrlock, pthread_rwlock_unlock, table, work)

TRACED static void forwards(struct pair *pair)
{
	HOLDING(pair->first, HOLDING(pair->second, (void)0));
}

TRACED static void backwards(struct pair *pair)
{
	HOLDING(pair->second, HOLDING(pair->first, (void)0));
}

TRACED static void forget_the_gate(void)
{
	forwards(&once_open);
	FILLER();
}

TRACED static void go_forwards(void)
{
	HOLDING(gate, forwards(&gated));
	HOLDING(gate, HOLDING(other_gate, forwards(&inside_two)));
	HOLDING(gate, forwards(&two_gates));
	HOLDING(gate, forwards(&once_open));
	forget_the_gate();
	HOLDING(gate, forwards(&once_open));
	READING(forwards(&both_read));
	READING(forwards(&read_and_write));
	UNDER(sem_wait, sem_post, permits, forwards(&counted));
}

TRACED static void go_backwards(void)
{
	HOLDING(gate, backwards(&gated));
	HOLDING(other_gate, backwards(&inside_two));
	HOLDING(other_gate, backwards(&two_gates));
	HOLDING(gate, backwards(&once_open));
	WRITING(backwards(&both_read));
	READING(backwards(&both_read));
	WRITING(backwards(&read_and_write));
	UNDER(sem_wait, sem_post, permits, backwards(&counted));
	HOLDING(gate, backwards(&early));
}

int main(int argc, char **argv)
{
	bool is_early = argc > 1 && has_argument(argv, "early");
	struct rival rival;

	CHECK(sem_init(&permits, 0, 2) == 0);
	if (is_early)
		HOLDING(gate, (await_attach(), forwards(&early)));
	go_forwards();
	start_rival(&rival, go_backwards);
	join_rival(&rival);
	if (is_early)
		await_detach();
	return 0;
}
