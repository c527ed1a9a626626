/* Every kind of lock, and the cases that break a counter. Each has its own variable, and
 * test_locks.py has the figures that it must get. Prints the waits that it measured. */
#include "contend.h"

#include <semaphore.h>
#include <threads.h>

#define ROUNDS 3
#define HOLD_US 10000
#define OK(call) CHECK((call) == 0)

static struct {
	long padding;
	pthread_mutex_t guard;
} tables[4];
static pthread_mutex_t plain, quiet, tried, timed, recursive, checked, robust, handed, reused,
        condition_guard, forward, backward;
static pthread_rwlock_t read_only, written, crowded;
static pthread_spinlock_t spin;
static sem_t empty, plenty, cancelled;
static pthread_cond_t condition;
static mtx_t standard;
static int is_signalled;

static void make_mutex(pthread_mutex_t *mutex, int type, int robustness)
{
	pthread_mutexattr_t attributes;

	OK(pthread_mutexattr_init(&attributes));
	OK(pthread_mutexattr_settype(&attributes, type));
	OK(pthread_mutexattr_setrobust(&attributes, robustness));
	OK(pthread_mutex_init(mutex, &attributes));
}

static void use(pthread_mutex_t *mutex, int times)
{
	while (times--) {
		OK(pthread_mutex_lock(mutex));
		OK(pthread_mutex_unlock(mutex));
	}
}

/* Defines NAME_waiter and NAME_holder, and contend_NAME, which sets them against each other. */
#define CONTEST(name, take_first, take_second, give_back, await)                                   \
	TRACED static void name##_waiter(void)                                                     \
	{                                                                                          \
		OK(take_second(&name));                                                            \
		OK(give_back(&name));                                                              \
	}                                                                                          \
	TRACED static void name##_holder(struct rival *rival)                                      \
	{                                                                                          \
		OK(take_first(&name));                                                             \
		start_rival(rival, name##_waiter);                                                 \
		await;                                                                             \
		sleep_us(HOLD_US);                                                                 \
		give_back(&name); /* a tail call */                                                \
	}                                                                                          \
	static void contend_##name(void)                                                           \
	{                                                                                          \
		struct rival rival;                                                                \
		long waited_ns = 0;                                                                \
                                                                                                   \
		for (int round = 0; round < ROUNDS; round++) {                                     \
			name##_holder(&rival);                                                     \
			waited_ns += join_rival(&rival);                                           \
		}                                                                                  \
		printf(#name " %ld\n", waited_ns);                                                 \
	}

CONTEST(plain, pthread_mutex_lock, pthread_mutex_lock, pthread_mutex_unlock,
        await_sleeper(rival, &plain))
CONTEST(written, pthread_rwlock_wrlock, pthread_rwlock_rdlock, pthread_rwlock_unlock,
        await_sleeper(rival, &written))
CONTEST(spin, pthread_spin_lock, pthread_spin_lock, pthread_spin_unlock, await_spinner(rival))
CONTEST(empty, sem_wait, sem_wait, sem_post, await_sleeper(rival, &empty))
CONTEST(standard, mtx_lock, mtx_lock, mtx_unlock, await_sleeper(rival, &standard))
CONTEST(reused, pthread_mutex_lock, pthread_mutex_lock, pthread_mutex_unlock,
        await_sleeper(rival, &reused))

TRACED static void fail_to_try(void)
{
	for (int i = 0; i < 5; i++)
		CHECK(pthread_mutex_trylock(&tried) == EBUSY);
}

TRACED static void time_out(void)
{
	struct timespec deadline = in_ms(30);

	CHECK(pthread_mutex_timedlock(&timed, &deadline) == ETIMEDOUT);
}

TRACED static void hold_throughout(pthread_mutex_t *mutex, void (*body)(void))
{
	struct rival rival;

	OK(pthread_mutex_trylock(mutex));
	start_rival(&rival, body);
	join_rival(&rival);
	OK(pthread_mutex_unlock(mutex));
}

static void recurse(void)
{
	make_mutex(&recursive, PTHREAD_MUTEX_RECURSIVE, PTHREAD_MUTEX_STALLED);
	for (int round = 0; round < 10; round++) {
		for (int depth = 0; depth < 3; depth++)
			OK(pthread_mutex_lock(&recursive));
		for (int depth = 0; depth < 3; depth++)
			OK(pthread_mutex_unlock(&recursive));
	}
}

static void fail_to_unlock(void)
{
	CHECK(pthread_mutex_unlock(&checked) == EPERM);
}

static void misuse(void)
{
	make_mutex(&checked, PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_STALLED);
	for (int i = 0; i < 5; i++)
		fail_to_unlock();
	hold_throughout(&checked, fail_to_unlock);
	OK(pthread_mutex_lock(&checked));
	CHECK(pthread_mutex_lock(&checked) == EDEADLK);
	OK(pthread_mutex_unlock(&checked));
	use(&checked, 10);
}

static void die_holding(void)
{
	OK(pthread_mutex_lock(&robust));
}

static void outlive_owner(void)
{
	struct rival rival;

	make_mutex(&robust, PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_ROBUST);
	start_rival(&rival, die_holding);
	join_rival(&rival);
	CHECK(pthread_mutex_lock(&robust) == EOWNERDEAD);
	OK(pthread_mutex_consistent(&robust));
	OK(pthread_mutex_unlock(&robust));
	use(&robust, 10);
}

static void unlock_for_main(void)
{
	OK(pthread_mutex_unlock(&handed));
}

static void hand_over(void)
{
	struct rival rival;

	for (int round = 0; round < 5; round++) {
		OK(pthread_mutex_lock(&handed));
		start_rival(&rival, unlock_for_main);
		join_rival(&rival);
	}
}

static void read_often(void)
{
	for (int i = 0; i < 200; i++) {
		OK(pthread_rwlock_rdlock(&read_only));
		OK(sem_wait(&plenty));
		OK(sem_post(&plenty));
		OK(pthread_rwlock_unlock(&read_only));
	}
}

static void read_together(void)
{
	struct rival readers[4];

	OK(sem_init(&plenty, 0, 8));
	OK(pthread_rwlock_rdlock(&read_only));
	for (int i = 0; i < 4; i++)
		start_rival(&readers[i], read_often);
	for (int i = 0; i < 4; i++)
		join_rival(&readers[i]);
	OK(pthread_rwlock_unlock(&read_only));
}

static atomic_int readers_in, readers_may_leave;

TRACED static void crowded_reader(void)
{
	OK(pthread_rwlock_rdlock(&crowded));
	readers_in++;
	while (!readers_may_leave)
		sleep_us(200);
	OK(pthread_rwlock_unlock(&crowded));
}

TRACED static void crowded_writer(void)
{
	OK(pthread_rwlock_wrlock(&crowded));
	OK(pthread_rwlock_unlock(&crowded));
}

static void write_after_readers(void)
{
	struct rival readers[3], writer;

	for (int i = 0; i < 3; i++)
		start_rival(&readers[i], crowded_reader);
	while (readers_in < 3)
		sleep_us(200);
	start_rival(&writer, crowded_writer);
	await_sleeper(&writer, &crowded);
	sleep_us(HOLD_US);
	readers_may_leave = 1;
	for (int i = 0; i < 3; i++)
		join_rival(&readers[i]);
	join_rival(&writer);
}

static atomic_int is_waiting;

TRACED static void await_condition(void)
{
	OK(pthread_mutex_lock(&condition_guard));
	is_waiting = 1;
	while (!is_signalled)
		OK(pthread_cond_wait(&condition, &condition_guard));
	OK(pthread_mutex_unlock(&condition_guard));
}

static void signal_late(void)
{
	struct rival rival;

	start_rival(&rival, await_condition);
	while (!is_waiting || pthread_mutex_trylock(&condition_guard))
		sleep_us(1000);
	sleep_us(5 * HOLD_US);
	is_signalled = 1;
	OK(pthread_mutex_unlock(&condition_guard));
	OK(pthread_cond_signal(&condition));
	join_rival(&rival);
}

static void wait_for_ever(void)
{
	sem_wait(&cancelled);
}

static void cancel_waiter(void)
{
	struct rival rival;

	OK(sem_init(&cancelled, 0, 0));
	start_rival(&rival, wait_for_ever);
	await_sleeper(&rival, &cancelled);
	OK(pthread_cancel(rival.thread));
	join_rival(&rival);
	for (int i = 0; i < 10; i++) {
		OK(sem_post(&cancelled));
		OK(sem_wait(&cancelled));
	}
}

TRACED static void take_forward(void)
{
	OK(pthread_mutex_lock(&forward));
	use(&backward, 1);
	OK(pthread_mutex_unlock(&forward));
}

TRACED static void take_backward(void)
{
	OK(pthread_mutex_lock(&backward));
	use(&forward, 1);
	OK(pthread_mutex_unlock(&backward));
}

TRACED static void use_heap_lock(void)
{
	pthread_mutex_t *mutex = calloc(1, sizeof *mutex);

	OK(pthread_mutex_lock(mutex));
	OK(pthread_mutex_unlock(mutex));
}

int main(void)
{
	OK(pthread_spin_init(&spin, PTHREAD_PROCESS_PRIVATE));
	OK(sem_init(&empty, 0, 1));
	OK(mtx_init(&standard, mtx_plain));
	use(&quiet, 1000);
	use(&tables[2].guard, 7);
	use_heap_lock();
	contend_plain();
	contend_written();
	contend_spin();
	contend_empty();
	contend_standard();
	contend_reused();
	OK(pthread_mutex_destroy(&reused));
	OK(pthread_mutex_init(&reused, NULL));
	use(&reused, 10);
	hold_throughout(&tried, fail_to_try);
	use(&tried, 10);
	hold_throughout(&timed, time_out);
	use(&timed, 10);
	recurse();
	misuse();
	outlive_owner();
	hand_over();
	read_together();
	write_after_readers();
	signal_late();
	cancel_waiter();
	take_forward();
	take_backward();
	return 0;
}
