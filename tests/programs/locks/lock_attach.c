/* Locks that are held, waited for or deadlocked when sonde attaches. The argument picks the case;
 * with "late", the deadlock forms after the attach. */
#include "contend.h"

static pthread_mutex_t awaited, held, left, right;
static pthread_rwlock_t table;
static pthread_cond_t condition;
static pthread_barrier_t both_hold;
static int uses_table;

TRACED static void early_waiter(void)
{
	CHECK(pthread_mutex_lock(&awaited) == 0);
	CHECK(pthread_mutex_unlock(&awaited) == 0);
}

TRACED static void late_waiter(void)
{
	CHECK(pthread_mutex_lock(&held) == 0);
	CHECK(pthread_mutex_unlock(&held) == 0);
}

TRACED static void hold_across_attach(void)
{
	struct rival early, late;

	CHECK(pthread_mutex_lock(&awaited) == 0 && pthread_mutex_lock(&held) == 0);
	start_rival(&early, early_waiter);
	await_sleeper(&early, &awaited);
	await_attach();
	start_rival(&late, late_waiter);
	await_sleeper(&late, &held);
	sleep_us(50000);
	CHECK(pthread_mutex_unlock(&held) == 0 && pthread_mutex_unlock(&awaited) == 0);
	join_rival(&early);
	join_rival(&late);
	for (int i = 0; i < 10; i++) {
		early_waiter();
		late_waiter();
	}
}

TRACED static void go_right(void)
{
	CHECK((uses_table ? pthread_rwlock_wrlock(&table) : pthread_mutex_lock(&left)) == 0);
	pthread_barrier_wait(&both_hold);
	CHECK(pthread_mutex_lock(&right) == -1);
}

TRACED static void go_left(void)
{
	CHECK(pthread_mutex_lock(&right) == 0);
	pthread_barrier_wait(&both_hold);
	CHECK((uses_table ? pthread_rwlock_rdlock(&table) : pthread_mutex_lock(&left)) == -1);
}

/* Wakes up for a mutex whose holder wants the one that it has kept. */
TRACED static void wait_holding_left(void)
{
	CHECK(pthread_mutex_lock(&left) == 0 && pthread_mutex_lock(&right) == 0);
	pthread_barrier_wait(&both_hold);
	for (;;)
		pthread_cond_wait(&condition, &right);
}

TRACED static void signal_and_go_left(void)
{
	pthread_barrier_wait(&both_hold);
	CHECK(pthread_mutex_lock(&right) == 0 && pthread_cond_signal(&condition) == 0);
	CHECK(pthread_mutex_lock(&left) == -1);
}

static void deadlock(char **argv)
{
	static struct rival first, second;
	pthread_mutexattr_t attributes;

	uses_table = has_argument(argv, "rwlock");
	pthread_mutexattr_init(&attributes);
	if (has_argument(argv, "robust"))
		pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&left, &attributes);
	pthread_mutex_init(&right, &attributes);
	pthread_barrier_init(&both_hold, NULL, 2);
	if (has_argument(argv, "late"))
		await_attach();
	start_rival(&first, has_argument(argv, "condition") ? wait_holding_left : go_right);
	start_rival(&second, has_argument(argv, "condition") ? signal_and_go_left : go_left);
	await_sleeper(&first, &right);
	if (uses_table)
		await_sleeper(&second, &table);
	else
		await_sleeper(&second, &left);
	printf("threads %d %d\n", first.tid, second.tid);
	if (!has_argument(argv, "late"))
		await_attach();
	sleep_us(30000);
}

TRACED static void lock_twice(void)
{
	CHECK(pthread_mutex_lock(&left) == 0);
	CHECK(pthread_mutex_lock(&left) == -1);
}

static void deadlock_alone(void)
{
	static struct rival rival;

	start_rival(&rival, lock_twice);
	await_sleeper(&rival, &left);
	await_attach();
}

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	if (has_argument(argv, "held"))
		hold_across_attach();
	else if (has_argument(argv, "alone"))
		deadlock_alone();
	else
		deadlock(argv);
	await_detach();
	_exit(0);
}
