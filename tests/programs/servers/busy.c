/* A busy server that checks its own results. Threads call the hot_* functions without rest, and
 * each line of input is answered with "done" after 100 calls of counted() and progress on every
 * thread. Arguments add hazards: "signals" (queued ones, none of which may be lost), "threads"
 * and "forks" (short-lived ones), and "plugin" (./libplugin.so, loaded and unloaded). */
#include "check.h"
#include <dlfcn.h>
#include <sys/resource.h>

enum {
	SPINNERS = 3,
	MOST_THREADS = SPINNERS + 4
};
static _Atomic long progress[MOST_THREADS], received;
static pthread_t threads[MOST_THREADS];
static void (*jobs[MOST_THREADS])(void);
static _Atomic int stopping;
static int thread_count;

TRACED long counted(long n)
{
	FILLER();
	return n + 1;
}

TRACED void answer(void)
{
	announce_done();
}

TRACED long hot_tiny(long n)
{
	return n;
}

TRACED long hot_leaf(long n)
{
	FILLER();
	return n * 3 + 1;
}

TRACED long hot_tail(long n)
{
	return hot_leaf(n + 1);
}

static long (*volatile pointer)(long) = hot_tail;

TRACED long hot_indirect(long n)
{
	return pointer(n);
}

TRACED long hot_nest(long depth, long n)
{
	long below = depth ? hot_nest(depth - 1, n) : hot_indirect(hot_tiny(n));
	KEEP(below);
	return below + 1;
}

static void compute(void)
{
	for (long n = 0; n < 4; n++) {
		errno = n;
		CHECK(hot_nest(n, n) == 4 * n + 5 && errno == n);
	}
}

static void on_queued(int, siginfo_t *info, void *)
{
	int saved = errno;

	CHECK(info->si_code == SI_QUEUE && info->si_value.sival_int == received);
	CHECK(hot_tail(1) == 7);
	errno = saved;
	received++;
}

static void send_signal(void)
{
	int number = received;

	CHECK(pthread_sigqueue(threads[0], SIGRTMIN, (union sigval){.sival_int = number}) == 0);
	while (received == number && !stopping)
		sleep_us(100);
}

static void *compute_once(void *)
{
	compute();
	return NULL;
}

static void churn_thread(void)
{
	join_thread(start_thread(compute_once, 0));
	sleep_us(500);
}

static void churn_child(void)
{
	pid_t child = fork();

	if (child == 0) {
		compute();
		_exit(0);
	}
	reap(child);
	sleep_us(2000);
}

static void churn_plugin(void)
{
	void *library = dlopen("./libplugin.so", RTLD_NOW);
	CHECK(library);
	long (*step)(void) = dlsym(library, "plugin_step");
	CHECK(step() == 2 && dlclose(library) == 0);
	sleep_us(2000);
}

static void *repeat(void *argument)
{
	long id = (long)argument;

	/* Stay out of the way of the tests that run beside this one. */
	setpriority(PRIO_PROCESS, gettid(), id < SPINNERS ? 10 : 0);
	for (; !stopping; progress[id]++)
		jobs[id]();
	return NULL;
}

static void add_job(void (*job)(void))
{
	jobs[thread_count] = job;
	threads[thread_count] = start_thread(repeat, thread_count);
	thread_count++;
}

static void await_progress(void)
{
	for (int id = 0; id < thread_count; id++)
		for (long before = progress[id]; progress[id] == before;)
			sleep_us(200);
}

int main(int, char **argv)
{
	on_signal(SIGRTMIN, on_queued, SA_RESTART);
	for (int i = 0; i < SPINNERS; i++)
		add_job(compute);
	if (has_argument(argv, "signals"))
		add_job(send_signal);
	if (has_argument(argv, "threads"))
		add_job(churn_thread);
	if (has_argument(argv, "forks"))
		add_job(churn_child);
	if (has_argument(argv, "plugin"))
		add_job(churn_plugin);
	await_progress();
	announce_ready();
	while (await_line()) {
		for (long i = 0; i < 100; i++)
			CHECK(counted(i) == i + 1);
		await_progress();
		answer();
	}
	stopping = 1;
	while (thread_count)
		join_thread(threads[--thread_count]);
}
