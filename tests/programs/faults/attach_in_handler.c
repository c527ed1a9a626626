/* Threads wait in signal handlers whose saved pc is in a function's first or last bytes: one set
 * across the attach, and another across the detach. Each retries its instruction afterwards. */
#include "faults.h"
#include <semaphore.h>

static sem_t waiting, released;
static pthread_t threads[PAGE_FAULTS];

static void handler(int, siginfo_t *, void *)
{
	sem_post(&waiting);
	CHECK(sem_wait(&released) == 0);
}

static void *worker(void *index)
{
	return (void *)(long)page_faults[(long)index].function(guarded);
}

static void park(void)
{
	protect(PROT_NONE);
	for (int i = 0; i < PAGE_FAULTS; i++) {
		threads[i] = start_thread(worker, i);
		CHECK(sem_wait(&waiting) == 0);
	}
}

static void release(void)
{
	protect(PROT_READ);
	for (int i = 0; i < PAGE_FAULTS; i++)
		sem_post(&released);
	for (int i = 0; i < PAGE_FAULTS; i++)
		CHECK(join_thread(threads[i]) == 42);
}

int main(void)
{
	sem_init(&waiting, 0, 0);
	sem_init(&released, 0, 0);
	on_signal(SIGSEGV, handler, 0);
	park();
	await_attach();
	release();
	for (int i = 0; i < 100 * PAGE_FAULTS; i++)
		CHECK(page_faults[i % PAGE_FAULTS].function(guarded) == 42);
	park();
	await_detach();
	release();
	puts("resumed");
}
