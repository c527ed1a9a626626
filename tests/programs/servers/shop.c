/* A small server for the viewer to look at. Two clerks serve orders until the input ends; every
 * twentieth order is slow, in look_up. Each line of input is a command, answered with "done":
 *   hot       starts a thread that calls `tiny` as fast as it can
 *   lock      starts two threads that contend for till_lock
 *   churn     starts a thread that takes till_lock as fast as it can
 *   deadlock  starts two threads that take two locks in opposite orders
 *   count     waits for a hundred more orders
 *   exit      exits with status 7 */
#include "check.h"

pthread_mutex_t till_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t left_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t right_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both_hold;
static long orders;

TRACED int look_up(const char *item, int shelf)
{
	sleep_us(shelf == 13 ? 100000 : 4000);
	return (int)strlen(item);
}

TRACED void wrap(void)
{
	sleep_us(1000);
	FILLER();
}

TRACED void refund(void)
{
	FILLER();
}

static inline __attribute__((always_inline)) int shelf_of(long order)
{
	return (int)(order % 20);
}

TRACED int serve_order(long order)
{
	int length = look_up(shelf_of(order) == 13 ? "anvil" : "nail", shelf_of(order));

	if (order < 0)
		refund();
	wrap();
	return length;
}

TRACED void *clerk(void *number)
{
	prctl(PR_SET_NAME, number ? "clerk-b" : "clerk-a");
	for (;;)
		CHECK(serve_order(__atomic_fetch_add(&orders, 1, __ATOMIC_RELAXED)) >= 4);
}

TRACED void tiny(void)
{
	FILLER();
}

static void *run_hot(void *unused)
{
	for (;;)
		tiny();
	return unused;
}

TRACED void use_till(long us)
{
	pthread_mutex_lock(&till_lock);
	if (us)
		sleep_us(us);
	CHECK(pthread_mutex_unlock(&till_lock) == 0);
}

TRACED void *count_cash(void *unused)
{
	for (;; sleep_us(2000))
		use_till(20000);
	return unused;
}

TRACED void *take_payment(void *unused)
{
	for (;; sleep_us(3000))
		use_till(0);
	return unused;
}

static void *churn(void *unused)
{
	for (;;)
		use_till(0);
	return unused;
}

TRACED void *take_both(void *reversed)
{
	pthread_mutex_lock(reversed ? &right_lock : &left_lock);
	pthread_barrier_wait(&both_hold);
	pthread_mutex_lock(reversed ? &left_lock : &right_lock);
	abort();
}

static void obey(const char *line)
{
	if (!strcmp(line, "hot\n")) {
		start_thread(run_hot, 0);
	} else if (!strcmp(line, "lock\n")) {
		start_thread(count_cash, 0);
		start_thread(take_payment, 0);
	} else if (!strcmp(line, "churn\n")) {
		start_thread(churn, 0);
	} else if (!strcmp(line, "deadlock\n")) {
		pthread_barrier_init(&both_hold, NULL, 2);
		start_thread(take_both, 0);
		start_thread(take_both, 1);
	} else if (!strcmp(line, "count\n")) {
		for (long end = __atomic_load_n(&orders, __ATOMIC_RELAXED) + 100;
		     __atomic_load_n(&orders, __ATOMIC_RELAXED) < end;)
			sleep_us(10000);
	} else if (!strcmp(line, "exit\n")) {
		exit(7);
	}
}

int main(int argc, char **argv)
{
	char line[32];

	(void)argc;
	for (long i = 0; i < 2 && !has_argument(argv, "idle"); i++)
		start_thread(clerk, i);
	announce_ready();
	while (fgets(line, sizeof line, stdin)) {
		obey(line);
		announce_done();
	}
	return 0;
}
