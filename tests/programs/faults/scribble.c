/* usage: scribble SEED [locks] [heap]. A target with a wild pointer: on a line of input it calls
 * work(), then overwrites the memory that it shares with sonde, with noise, all ones and small
 * numbers. With an odd seed, other threads call work() all the while and make no system call. */
#include "check.h"
#include <sys/mman.h>

enum {
	PAGE = 4096,
	WORDS = PAGE / 8
};
static uint64_t seed, *first_word; /* which tells the probes whether the daemon lives */

TRACED long work(long depth)
{
	long below = depth ? work(depth - 1) : 0;
	KEEP(below);
	return below + 1;
}

static void spoil_page(uint64_t *words)
{
	int sparseness = 1 << next_random(&seed) % 6;

	for (int i = 0; i < WORDS; i++) {
		uint64_t noise = next_random(&seed) << 32 ^ next_random(&seed);
		uint64_t choices[] = {noise, -1, noise % 5000, words[i] + 1, words[i] << 8, 0};

		if (next_random(&seed) % sparseness == 0)
			words[i] = choices[next_random(&seed) % 6];
	}
}

/* Only the pages in use, since the rest may be a vast reservation. Returns how many. */
static long spoil(char *start, char *end)
{
	long pages = (end - start) / PAGE, spoilt = 0;
	unsigned char *resident = malloc(pages);

	CHECK(mincore(start, end - start, resident) == 0);
	for (long i = 0; i < pages; i++) {
		if (resident[i] & 1) {
			spoil_page((uint64_t *)(start + i * PAGE));
			spoilt++;
		}
	}
	first_word = (uint64_t *)start;
	free(resident);
	return spoilt;
}

static long spoil_shared_memory(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *start, *end, rights[5];
	long spoilt = 0;

	while (fgets(line, sizeof line, maps)) {
		CHECK(sscanf(line, "%p-%p %4s", (void **)&start, (void **)&end, rights) == 3);
		if (strstr(line, "memfd:sonde") && rights[1] == 'w')
			spoilt += spoil(start, end);
	}
	fclose(maps);
	return spoilt;
}

static void *use_locks(void *unused)
{
	static pthread_mutex_t outer;
	static pthread_rwlock_t inner;

	for (int i = 0; i < 2000; i++) {
		CHECK(pthread_mutex_lock(&outer) == 0 && pthread_rwlock_rdlock(&inner) == 0);
		if (i % 100 == 0)
			sleep_us(100);
		CHECK(pthread_rwlock_unlock(&inner) == 0 && pthread_mutex_unlock(&outer) == 0);
	}
	return unused;
}

static void contend(void)
{
	pthread_t thread = start_thread(use_locks, 0);

	use_locks(NULL);
	join_thread(thread);
}

static void use_heap(void)
{
	void *blocks[200];

	for (int i = 0; i < 200; i++)
		CHECK((blocks[i] = realloc(malloc(10), 5000UL * i + 1)));
	for (int i = 0; i < 200; i++)
		free(blocks[i]);
	CHECK(!munmap(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGE));
}

static void *keep_working(void *)
{
	for (long i = 0;; i++)
		CHECK(work(i % 10) == i % 10 + 1);
	return NULL;
}

int main(int, char **argv)
{
	seed = atol(argv[1]);
	await_attach();
	for (long i = 0; i < 100; i++)
		CHECK(work(i % 10) == i % 10 + 1);
	for (int i = 0; i < 2 && seed % 2; i++)
		start_thread(keep_working, 0);
	for (int round = 0; round < 5; round++) {
		if (has_argument(argv, "locks"))
			contend();
		if (has_argument(argv, "heap"))
			use_heap();
		CHECK(spoil_shared_memory() > 0);
		sleep_us(20000);
	}
	*first_word = -1;
	await_detach();
	CHECK(work(3) == 4);
}
