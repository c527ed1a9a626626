/* Allocates in the way that its argument names. Each function that allocates has a telling name,
 * and the program prints "NAME ALLOCATIONS BYTES LIVE_ALLOCATIONS LIVE_BYTES" for it at the end. */
#include "check.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>

enum {
	PAGE = 4096,
	MB = 1 << 20,
	ROUNDS = 100,
	THREADS = 4,
};

static void *volatile sink;

static void expect(const char *name, long allocations, long bytes, long live, long live_bytes)
{
	printf("%s %ld %ld %ld %ld\n", name, allocations, bytes, live, live_bytes);
}

static void *checked(void *block)
{
	KEEP(block);
	CHECK(block && block != MAP_FAILED);
	return block;
}

/* ---- Every entry point ---- */

static void *posix_block(size_t size)
{
	void *block;

	return posix_memalign(&block, 64, size) ? NULL : block;
}

/* Defines a function that makes ROUNDS blocks of that size, and frees every other one. */
#define HALF_KEPT(name, size, allocation)                                                          \
	TRACED static void name(void)                                                              \
	{                                                                                          \
		for (int i = 0; i < ROUNDS; i++) {                                                 \
			void *block = checked(allocation);                                         \
			if (i % 2)                                                                 \
				free(block);                                                       \
		}                                                                                  \
		expect(#name, ROUNDS, ROUNDS *(size), ROUNDS / 2, ROUNDS / 2 * (size));            \
	}

HALF_KEPT(plain, 100L, malloc(100))
HALF_KEPT(large, 3L * MB, malloc(3L * MB))
HALF_KEPT(zeroed, 210L, calloc(7, 30))
HALF_KEPT(resized_from_null, 300L, realloc(sink, 300))
HALF_KEPT(resized_array, 440L, reallocarray(sink, 11, 40))
HALF_KEPT(aligned_posix, 500L, posix_block(500))
HALF_KEPT(aligned_c11, 640L, aligned_alloc(64, 640))
HALF_KEPT(aligned_old, 700L, memalign(256, 700))
HALF_KEPT(aligned_to_page, 800L, valloc(800))
HALF_KEPT(copied, 6L, strdup("hello"))

TRACED static void *ends_in_call(size_t size)
{
	return malloc(size);
}

TRACED static void grown(void)
{
	char *block = NULL;

	for (int i = 1; i <= ROUNDS; i++)
		block = checked(realloc(block, i * 5000UL));
	expect("grown", ROUNDS, 5000L * ROUNDS * (ROUNDS + 1) / 2, 1, 5000L * ROUNDS);
}

/* The first block stays, and the second can still be freed. */
TRACED static void refused(void)
{
	volatile size_t huge = SIZE_MAX / 4;
	void *blocks[] = {checked(malloc(1000)), checked(malloc(24))}, *none;

	for (int i = 0; i < 2; i++)
		CHECK(!(sink = realloc(blocks[i], huge)) && errno == ENOMEM);
	CHECK(!(sink = malloc(huge)) && !(sink = calloc(huge, 8)));
	CHECK(posix_memalign(&none, 64, huge));
	free(blocks[1]);
	expect("refused", 2, 1024, 1, 1000);
}

static void *free_block(void *block)
{
	free(block);
	return NULL;
}

TRACED static void *handed_over(void)
{
	expect("handed_over", 1, 5000, 0, 0);
	return checked(malloc(5000));
}

static void entry_points(void)
{
	void (*const all[])(void) = {plain,           large,         zeroed,      resized_from_null,
	                             resized_array,   aligned_posix, aligned_c11, aligned_old,
	                             aligned_to_page, copied,        grown,       refused};

	for (size_t i = 0; i < sizeof all / sizeof all[0]; i++)
		all[i]();
	checked(ends_in_call(900));
	expect("ends_in_call", 1, 900, 1, 900);
	join_thread(start_thread(free_block, (long)handed_over()));
}

/* ---- Mappings ---- */

#define MAP(size, protection, flags, fd)                                                           \
	checked(mmap(NULL, size, protection, MAP_PRIVATE | (flags), fd, 0))
#define MAP_PAGES(count) MAP((size_t)(count)*PAGE, PROT_READ | PROT_WRITE, MAP_ANONYMOUS, -1)

TRACED static void trimmed(void)
{
	char *pages = MAP_PAGES(10);

	CHECK(!munmap(pages, PAGE) && !munmap(pages + 9L * PAGE, 1));
	CHECK(!munmap(pages + 4L * PAGE, 2L * PAGE) && munmap(pages + PAGE + 1, PAGE));
	CHECK(!munmap(MAP_PAGES(5), 5L * PAGE));
	expect("trimmed", 2, 15L * PAGE, 2, 6L * PAGE);
}

TRACED static void moved(void)
{
	char *pages = checked(mremap(MAP_PAGES(2), 2L * PAGE, 300L * PAGE, MREMAP_MAYMOVE));

	CHECK(mremap(pages, 300L * PAGE, 1UL << 60, MREMAP_MAYMOVE) == MAP_FAILED);
	expect("moved", 2, 302L * PAGE, 1, 300L * PAGE);
}

TRACED static void given_back(void)
{
	checked(mmap(MAP_PAGES(8), 8L * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
	             -1, 0));
	MAP(PAGE, PROT_READ, 0, open("/proc/self/exe", O_RDONLY));
	expect("given_back", 1, 8L * PAGE, 0, 0);
}

TRACED static void pushed_break(void)
{
	char *start = checked(sbrk(16L * PAGE));

	CHECK(brk(start + 20L * PAGE) == 0);
	checked(sbrk(-6L * PAGE));
	expect("pushed_break", 2, 20L * PAGE, 1, 14L * PAGE);
}

static void mappings(void)
{
	trimmed();
	moved();
	given_back();
	pushed_break();
	large();
}

/* ---- A leak among busy sites ---- */

TRACED static void leak(size_t size)
{
	*(char *)checked(malloc(size)) = 1;
}

TRACED static void busy(size_t size)
{
	free(checked(malloc(size)));
}

static void leak_among_churn(long count, size_t size)
{
	for (long i = 0; i < count; i++) {
		leak(size);
		for (int j = 0; j < 4; j++)
			busy(2 * size);
	}
	expect("leak", count, count * (long)size, count, count * (long)size);
	expect("busy", 4 * count, 8 * count * (long)size, 0, 0);
}

/* A block that is used again has to be cleared. */
TRACED static void cleared(void)
{
	free(checked(calloc(3, 1000)));
}

TRACED static void spike(void)
{
	free(checked(malloc(30L * MB)));
}

static void peak(void)
{
	leak(MB);
	spike();
	leak(2L * MB);
}

TRACED static void descend(int depth)
{
	if (depth)
		descend(depth - 1);
	else
		leak(1000);
	FILLER();
}

TRACED static void stretched(size_t size)
{
	char room[size];

	leak(10);
	sink = room;
	sink = NULL;
}

static void cut(void)
{
	descend(100);
	busy(10);
	for (size_t i = 1; i <= 10; i++)
		stretched(64 * i);
}

/* Each line of input has it free some blocks from before the attach, and leak others. */
static void attached(char **argv)
{
	void *old[ROUNDS];

	for (int i = 0; i < ROUNDS; i++)
		old[i] = checked(malloc(1000));
	announce_ready();
	for (int round = 0; await_line(); round++) {
		for (int i = 0; i < ROUNDS; i++) {
			if (!round)
				free(old[i]);
			leak(1000);
			busy(1000);
		}
		for (int i = has_argument(argv, "clearing") ? ROUNDS : 0; i > 0; i--)
			cleared();
		announce_done();
	}
}

/* Lines of input have it take memory and give it back, in turn. */
TRACED static void tide(void)
{
	void *block = NULL, *pages = NULL;

	announce_ready();
	for (; await_line(); announce_done()) {
		if (block) {
			free(block);
			CHECK(!munmap(pages, PAGE));
		} else {
			pages = MAP_PAGES(1);
		}
		block = block ? NULL : checked(malloc(MB));
	}
}

/* ---- Threads that free each other's blocks ---- */

static void *shelf[64];

TRACED static void *trade(void *seed)
{
	uint64_t state = (uintptr_t)seed;

	prctl(PR_SET_NAME, seed ? "trader" : "first");
	for (int i = 0; i < 200 * ROUNDS; i++) {
		void **place = &shelf[next_random(&state) % 64];
		void *block = __atomic_exchange_n(place, NULL, __ATOMIC_ACQ_REL);

		block = checked(realloc(block, i % 2 ? 2000 : 48));
		free(__atomic_exchange_n(place, block, __ATOMIC_ACQ_REL));
	}
	return NULL;
}

static void *trade_and_leak(void *seed)
{
	trade(seed);
	leak(7000);
	return NULL;
}

static void *trade_for_ever(void *seed)
{
	for (;; trade(seed))
		CHECK(!munmap(MAP_PAGES(1), PAGE));
}

static void endless(void)
{
	for (int i = 1; i < 3; i++)
		start_thread(trade_for_ever, i);
	announce_ready();
	for (; await_line(); announce_done())
		trade(NULL);
	_exit(0);
}

static void threads(void)
{
	pthread_t all[THREADS];

	for (int i = 0; i < THREADS; i++)
		all[i] = start_thread(trade_and_leak, i);
	for (int i = 0; i < THREADS; i++)
		join_thread(all[i]);
	for (int i = 0; i < 64; i++)
		free(shelf[i]);
	expect("trade", 200L * ROUNDS * THREADS, 100L * ROUNDS * THREADS * 2048, 0, 0);
	expect("leak", THREADS, 7000L * THREADS, THREADS, 7000L * THREADS);
}

/* ---- Children and programs ---- */

TRACED static void *inherited(void)
{
	return checked(malloc(5L * MB));
}

TRACED static void before_exec(void)
{
	checked(malloc(MB));
	MAP_PAGES(3);
}

static void family(char *program)
{
	void *block = inherited();

	for (int i = 0; i < 3; i++) {
		pid_t child = fork();

		if (child) {
			reap(child);
			continue;
		}
		free(block);
		if (i) {
			leak(2L * MB);
			_exit(0);
		}
		before_exec();
		execl(program, program, "child", NULL);
		_exit(1);
	}
	expect("inherited", 1, 5L * MB, 1, 5L * MB);
	expect("before_exec", 2, MB + 3L * PAGE, 0, 0);
	expect("leak", 3, 6L * MB, 3, 6L * MB);
}

/* ---- A pool, whose memory comes by a way that has no probe ---- */

struct pool {
	char *next;
};

TRACED static void *pool_get(struct pool *pool, size_t size)
{
	FILLER();
	free(checked(malloc(10)));
	pool->next += size;
	return memset(pool->next - size, 1, size);
}

TRACED static void pool_put(struct pool *pool, void *block)
{
	FILLER();
	KEEP(pool);
	KEEP(block);
}

TRACED static void pooled(void)
{
	struct pool pool = {checked((void *)syscall(SYS_mmap, 0, 64L * MB, PROT_READ | PROT_WRITE,
	                                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))};

	for (int i = 0; i < 1000; i++) {
		void *block = pool_get(&pool, 40000);

		if (i % 10 == 0)
			pool_put(&pool, block);
	}
	expect("pooled", 1000, 40000000, 900, 36000000);
}

int main(int argc, char **argv)
{
	static char output[BUFSIZ]; /* so that printf allocates nothing */

	CHECK(argc > 1 && !setvbuf(stdout, output, _IOFBF, sizeof output));
	if (has_argument(argv, "entry-points"))
		entry_points();
	if (has_argument(argv, "mappings"))
		mappings();
	if (has_argument(argv, "leak"))
		leak_among_churn(atol(argv[2]), (size_t)atol(argv[3]));
	for (long i = has_argument(argv, "hoard") ? atol(argv[2]) : 0; i > 0; i--)
		leak(8);
	if (has_argument(argv, "peak"))
		peak();
	if (has_argument(argv, "cut"))
		cut();
	if (has_argument(argv, "attached"))
		attached(argv);
	if (has_argument(argv, "tide"))
		tide();
	if (has_argument(argv, "threads"))
		threads();
	if (has_argument(argv, "endless"))
		endless();
	if (has_argument(argv, "family"))
		family(argv[0]);
	if (has_argument(argv, "child"))
		leak(2L * MB);
	if (has_argument(argv, "pool"))
		pooled();
	return 0;
}
