/* A target for D scripts. Its first argument names what it does. */
#include "check.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/uio.h>

#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

#define SEMAPHORE(name)                                                                            \
	volatile unsigned short shop_##name##_semaphore __attribute__((section(".probes")))
SEMAPHORE(order__placed);
SEMAPHORE(forms);
SEMAPHORE(rare);

struct order {
	int id;
	unsigned rush : 1;
	const char *item;
	struct order *next;
};

int stock = -77;
short shelves[4] = {10, 11, -12, 13};

TRACED long leaf(long n)
{
	FILLER();
	return n + 1;
}

TRACED long branch(long n)
{
	long sum = leaf(n) + leaf(n);

	KEEP(sum);
	return sum;
}

TRACED long tail(long n)
{
	FILLER();
	return leaf(2 * n);
}

TRACED long ten(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j)
{
	return a + b + c + d + e + f + g + h + i + j;
}

TRACED int place(double weight, const struct order *order, short count)
{
	if (shop_order__placed_semaphore)
		STAP_PROBE2(shop, order__placed, order->id, order->item);
	return weight > 0 ? -count : order->id;
}

TRACED void label(const char *text)
{
	KEEP(text);
	FILLER();
}

TRACED void burn(void)
{
	for (volatile long i = 0; i < 1000000; i++)
		continue;
}

static void calls(char **words)
{
	struct order second = {8, 0, "nails", NULL}, first = {7, 1, "hammer", &second};
	long index = strlen(words[0]) - 3;

	printf("results %ld %ld %ld %d\n", branch(4), tail(5), ten(1, 2, 3, 4, 5, 6, 7, 8, 9, 10),
	       place(1.5, &first, 3));
	STAP_PROBE4(shop, forms, -5, index, stock, shelves[index]);
}

__thread int per_thread = -9;

/* Operands that a compiler seldom chooses. */
static void operands(char **words)
{
	register double real __asm__("xmm5") = 2.5;

	(void)words;
	/* clang-format off */
	__asm__ volatile(STAP_PROBE_ASM(shop, rare, 1@%%ah -1@%%al -4@stock(%%rip) -2@4+shelves(%%rip)
	                                -2@2(%%rdx,%%rcx,2) -4@%%fs:per_thread@tpoff
	                                8@$0x10 8f@%%xmm5)
	                 : : "a"(0x07fe), "d"(shelves), "c"(2L), "x"(real) : "memory");
	/* clang-format on */
}

static void *call_many(void *count)
{
	for (long i = 0; i < (long)count; i++)
		CHECK(leaf(i) == i + 1);
	return NULL;
}

static void threads(char **words)
{
	pthread_t all[2000];
	int count = atoi(words[1]);

	for (int i = 0; i < count; i++)
		all[i] = start_thread(call_many, atol(words[2]));
	for (int i = 0; i < count; i++)
		join_thread(all[i]);
}

static void files(char **words)
{
	static char block[4096];
	int fd = open("data", O_RDWR | O_CREAT | O_TRUNC, 0600), small = creat("small", 0600);
	struct iovec parts[] = {{block, 10}, {block, 20}};

	(void)words;
	CHECK(write(fd, block, 100) == 100 && write(fd, block, 3000) == 3000 &&
	      write(small, block, 2) == 2);
	CHECK(writev(fd, parts, 2) == 30 && pread(fd, block, sizeof(block), 3000) == 130);
	CHECK(open("missing", O_RDONLY) == -1 && errno == ENOENT);
	CHECK(close(999) == -1);
	sleep_us(20000);
}

/* Says what it got, for a script to change. */
static void faults(char **words)
{
	char text[] = "original";
	int fd = open("made", O_WRONLY | O_CREAT, 0600), code = fd < 0 ? errno : 0;

	(void)words;
	label(text);
	label("constant");
	printf("errno %d, leaf %ld, tail %ld, %s\n", code, leaf(1), tail(1), text);
}

static jmp_buf escape;

TRACED long risky(long n)
{
	FILLER();
	if (n < 0)
		longjmp(escape, 1);
	return n + 1;
}

/* Two calls at one stack pointer, of which the first never returns. */
static void jumps(char **words)
{
	(void)words;
	if (!setjmp(escape))
		risky(-1);
	printf("risky %ld, tail %ld\n", risky(1), tail(1));
}

static void texts(char **words)
{
	char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	while (*++words)
		label(*words);
	CHECK(mprotect(pages + 4096, 4096, PROT_NONE) == 0);
	label(memcpy(pages + 4091, "edge", sizeof "edge"));
	label(pages + 4096);
}

static void ignore(int number, siginfo_t *info, void *context)
{
	(void)number, (void)info, (void)context;
}

static void family(char **words)
{
	(void)words;
	on_signal(SIGUSR1, ignore, 0);
	raise(SIGUSR1);
	join_thread(start_thread(call_many, 1));
	pid_t child = fork();

	if (!child) {
		call_many((void *)10);
		execl("/no/such/program", "none", NULL);
		execl("/bin/true", "true", NULL);
	}
	reap(child);
	exit(3);
}

static void spin(char **words)
{
	struct timespec used = {0};

	(void)words;
	while (used.tv_nsec < 300000000 && !used.tv_sec) {
		burn();
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	}
}

static void load(char **words)
{
	void *library = dlopen("libm.so.6", RTLD_NOW);
	double (*root)(double) = (double (*)(double))dlsym(library, "cbrt");

	(void)words;
	for (int i = 0; i < 5; i++)
		CHECK(root(8) == 2);
}

/* For each line, makes some calls and tells its semaphore. */
static void serve(char **words)
{
	for (announce_ready(); await_line(); announce_done()) {
		call_many((void *)1000);
		printf("semaphore %d\n", shop_order__placed_semaphore);
	}
	(void)words;
}

static void *call_for_ever(void *stop)
{
	while (!*(volatile int *)stop)
		call_many((void *)100);
	return NULL;
}

static void churn(char **words)
{
	static int stop;
	pthread_t thread = start_thread(call_for_ever, (long)&stop);

	serve(words);
	stop = 1;
	join_thread(thread);
}

static void *map_and_unmap(void *page)
{
	for (;;) {
		CHECK(mprotect(page, 4096, PROT_NONE) == 0);
		CHECK(mprotect(page, 4096, PROT_READ) == 0);
	}
	return NULL;
}

/* Hands out a text that another thread keeps taking away. */
static void flicker(char **words)
{
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memset(page, 'x', 4096);
	start_thread(map_and_unmap, (long)page);
	for (long i = atol(words[1]); i; i--)
		label(page);
	puts("unharmed");
}

int main(int argc, char **argv)
{
#define MODE(name)                                                                                 \
	{                                                                                          \
#name, name                                                                        \
	}
	static const struct {
		const char *name;
		void (*run)(char **words);
	} modes[] = {MODE(calls),   MODE(threads),  MODE(files), MODE(faults), MODE(texts),
	             MODE(family),  MODE(spin),     MODE(load),  MODE(serve),  MODE(churn),
	             MODE(flicker), MODE(operands), MODE(jumps)};

	for (size_t i = 0; argc > 1 && i < sizeof(modes) / sizeof(*modes); i++) {
		if (!strcmp(argv[1], modes[i].name)) {
			modes[i].run(argv + 1);
			return 0;
		}
	}
	return 2;
}
