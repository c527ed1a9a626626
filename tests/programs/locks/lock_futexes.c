/* Locks that are built on futexes, and idle threads beside them. It prints how long the waiters of
 * each lock took by their own clocks. With "attach", two waits are under way when sonde comes. */
#include "contend.h"

#include <limits.h>
#include <stdbool.h>

/* musl comes without the kernel's headers. */
enum {
	FUTEX_WAIT,
	FUTEX_WAKE,
	FUTEX_LOCK_PI = 6,
	FUTEX_UNLOCK_PI,
	FUTEX_PRIVATE_FLAG = 128
};

enum {
	ROUNDS = 3,
	HOLD_US = 15000
};

static atomic_int three_states, inline_word, inheriting, next_ticket, serving;
static atomic_int work, never, stuck = 2, nap = 1;
static FILE *journal;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, guard = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static atomic_bool is_over;

static long futex(atomic_int *word, int command, int value, const struct timespec *timeout)
{
	return syscall(SYS_futex, word, command | FUTEX_PRIVATE_FLAG, value, timeout);
}

static inline __attribute__((always_inline)) void inline_futex(atomic_int *word, long command,
                                                               long value)
{
	register long timeout __asm__("r10") = 0;
	long number = SYS_futex;

	__asm__ volatile("syscall"
	                 : "+a"(number)
	                 : "D"(word), "S"(command), "d"(value), "r"(timeout)
	                 : "rcx", "r11", "memory");
}

/* The holder lets go only once its rival sleeps. */
static struct rival *rival_of_holder;
static void (*rival_body)(void);
static const volatile void *rival_word;
static size_t rival_word_size;

static void section(void)
{
	struct rival *rival = rival_of_holder;

	if (!rival)
		return;
	rival_of_holder = NULL;
	start_rival(rival, rival_body);
	await_futex(rival->tid, rival_word, rival_word_size);
	sleep_us(HOLD_US);
}

/* The same code under two names, none of which says that it is a lock. */
#define SIDES(name, take, give)                                                                    \
	TRACED static void name##_waiter(void)                                                     \
	{                                                                                          \
		take;                                                                              \
		give;                                                                              \
		FILLER();                                                                          \
	}                                                                                          \
	TRACED static void name##_holder(void)                                                     \
	{                                                                                          \
		take;                                                                              \
		section();                                                                         \
		give;                                                                              \
		FILLER();                                                                          \
	}

static inline void take_three(atomic_int *word)
{
	int state = 0;

	if (!atomic_compare_exchange_strong(word, &state, 1))
		while (atomic_exchange(word, 2))
			futex(word, FUTEX_WAIT, 2, NULL);
}

static inline void give_three(atomic_int *word)
{
	if (atomic_exchange(word, 0) == 2)
		futex(word, FUTEX_WAKE, 1, NULL);
}

static inline void take_ticket(void)
{
	for (int mine = next_ticket++, now; (now = serving) != mine;)
		futex(&serving, FUTEX_WAIT, now, NULL);
}

static inline void give_ticket(void)
{
	serving++;
	futex(&serving, FUTEX_WAKE, INT_MAX, NULL);
}

static inline void take_inheriting(void)
{
	int owner = 0;

	if (!atomic_compare_exchange_strong(&inheriting, &owner, (int)syscall(SYS_gettid)))
		CHECK(futex(&inheriting, FUTEX_LOCK_PI, 0, NULL) == 0);
}

SIDES(called, take_three(&three_states), give_three(&three_states))
SIDES(inlined, while (atomic_exchange(&inline_word, 1)) inline_futex(&inline_word, FUTEX_WAIT, 1),
      (inline_word = 0, inline_futex(&inline_word, FUTEX_WAKE, 1)))
SIDES(ticket, take_ticket(), give_ticket())
SIDES(priority, take_inheriting(), futex(&inheriting, FUTEX_UNLOCK_PI, 0, NULL))
SIDES(posix, pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex))

TRACED static void stream_waiter(void)
{
	CHECK(fputs("waiter", journal) >= 0);
}

TRACED static void stream_holder(void)
{
	flockfile(journal);
	section();
	funlockfile(journal);
	FILLER();
}

static void contend(const char *name, void (*holder)(void), void (*waiter)(void),
                    const volatile void *word, size_t size)
{
	struct rival rival;
	long waited_ns = 0;

	rival_body = waiter;
	rival_word = word;
	rival_word_size = size;
	for (int i = 0; i < ROUNDS; i++) {
		rival_of_holder = &rival;
		holder();
		waited_ns += join_rival(&rival);
	}
	printf("%s %lx %zu %ld\n", name, (unsigned long)word, size, waited_ns);
}

#define CONTEND(name, word) contend(#name, name##_holder, name##_waiter, &(word), sizeof(word))

TRACED static void serve(void)
{
	for (int seen; seen = work, !is_over;)
		futex(&work, FUTEX_WAIT, seen, NULL);
}

TRACED static void stand_by(void)
{
	while (!never)
		futex(&never, FUTEX_WAIT, 0, NULL);
}

TRACED static void doze(void)
{
	while (!is_over)
		futex(&nap, FUTEX_WAIT, 1, &(struct timespec){0, 5000000});
}

TRACED static void expect_news(void)
{
	CHECK(pthread_mutex_lock(&guard) == 0);
	while (!is_over)
		pthread_cond_wait(&condition, &guard);
	CHECK(pthread_mutex_unlock(&guard) == 0);
}

TRACED static void meet(void)
{
	pthread_barrier_wait(&barrier);
}

static struct rival idlers[5], joiner;

TRACED static void gather(void)
{
	join_rival(&idlers[0]);
}

static void start_idlers(void)
{
	void (*const bodies[])(void) = {serve, stand_by, doze, expect_news, meet};

	pthread_barrier_init(&barrier, NULL, 2);
	for (int i = 0; i < 5; i++)
		start_rival(&idlers[i], bodies[i]);
	start_rival(&joiner, gather);
	for (int i = 0; i < 5; i++)
		await_futex(idlers[i].tid, NULL, SIZE_MAX);
	await_futex(joiner.tid, NULL, SIZE_MAX);
}

static void stop_idlers(void)
{
	for (int i = 0; i < 4; i++) {
		await_sleeper(&idlers[0], &work);
		is_over = i == 3;
		work++;
		futex(&work, FUTEX_WAKE, 1, NULL);
		sleep_us(5000);
	}
	CHECK(pthread_mutex_lock(&guard) == 0 && pthread_cond_signal(&condition) == 0);
	sleep_us(5000);
	CHECK(pthread_mutex_unlock(&guard) == 0);
	meet();
	join_rival(&joiner);
	for (int i = 2; i < 5; i++)
		join_rival(&idlers[i]);
}

TRACED static void stuck_waiter(void)
{
	take_three(&stuck);
	FILLER();
}

static void wait_across_attach(void)
{
	static struct rival for_ever, for_a_while;

	flockfile(journal);
	start_rival(&for_ever, stuck_waiter);
	start_rival(&for_a_while, stream_waiter);
	await_sleeper(&for_ever, &stuck);
	await_futex(for_a_while.tid, journal, 512);
	await_attach();
	sleep_us(HOLD_US);
	funlockfile(journal);
	join_rival(&for_a_while);
	stop_idlers();
	await_detach();
}

int main(int argc, char **argv)
{
	CHECK((journal = fopen("/dev/null", "w")));
	start_idlers();
	if (argc > 1 && has_argument(argv, "attach")) {
		wait_across_attach();
		_exit(0);
	}
	serving = next_ticket = 1000;
	CONTEND(called, three_states);
	CONTEND(inlined, inline_word);
	CONTEND(ticket, serving);
	CONTEND(priority, inheriting);
	CONTEND(posix, mutex);
	contend("stream", stream_holder, stream_waiter, journal, 512);
	stop_idlers();
	fflush(stdout);
	_exit(0);
}
