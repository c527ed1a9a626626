/* Threads keep data of their own behind the GS base, as Wine and some runtimes do: set before the
 * attach ("early") or only once traced. A thread that never sets it finds it zero afterwards. */
#include "check.h"
#include <asm/prctl.h>
#include <sys/auxv.h>

enum {
	THREADS = 4,
	HAS_FSGSBASE = 2
};
static pthread_barrier_t phase;
static long blocks[THREADS][1024];
static int early;

TRACED long own_id(void)
{
	long id;
	FILLER();
	__asm__ volatile("mov %%gs:0, %0" : "=r"(id));
	return id;
}

TRACED long work(long n)
{
	FILLER();
	return n + 1;
}

static void set_base(long id)
{
	blocks[id][0] = id;
	if (id % 2 && getauxval(AT_HWCAP2) & HAS_FSGSBASE)
		__asm__ volatile("wrgsbase %0" : : "r"(blocks[id]) : "memory");
	else
		CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, blocks[id]) == 0);
}

/* Thread 0 leaves its base alone. */
static void *worker(void *argument)
{
	long id = (long)argument, *base;

	if (id && early)
		set_base(id);
	pthread_barrier_wait(&phase);
	pthread_barrier_wait(&phase);
	CHECK(work(id) == id + 1);
	if (id && !early)
		set_base(id);
	for (int i = 0; i < 99; i++)
		CHECK(work(i) == i + 1 && (!id || own_id() == id));
	pthread_barrier_wait(&phase);
	pthread_barrier_wait(&phase);
	CHECK(syscall(SYS_arch_prctl, ARCH_GET_GS, &base) == 0 && base == (id ? blocks[id] : NULL));
	for (int i = 1; i < 1024; i++)
		CHECK(blocks[id][i] == 0);
	return NULL;
}

int main(int, char **argv)
{
	pthread_t threads[THREADS];

	early = has_argument(argv, "early");
	pthread_barrier_init(&phase, NULL, THREADS + 1);
	for (int id = 0; id < THREADS; id++)
		threads[id] = start_thread(worker, id);
	pthread_barrier_wait(&phase);
	await_attach();
	pthread_barrier_wait(&phase);
	pthread_barrier_wait(&phase);
	await_detach();
	pthread_barrier_wait(&phase);
	for (int id = 0; id < THREADS; id++)
		join_thread(threads[id]);
	puts("bases kept");
}
