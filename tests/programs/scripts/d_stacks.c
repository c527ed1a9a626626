/* usage: d_stacks [LIBRARY...]
 * Calls leaf() by many ways, through frames of each shape and through signal handlers, and hands it
 * the stack as the C library's backtrace() sees it. Each library is loaded in turn, and is among
 * the ways. It prints how often it called leaf(), and in how many of those it had to wait. */
#include "check.h"
#include <alloca.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <sys/resource.h>

enum {
	DEPTH = 7,
	WALKS = 600,
	FRAMES = 64,
	ALTSTACK_BYTES = 1 << 20,
};

static uint64_t random_state = 1;
static long calls, waits;
static int depth_left;
static void (*pass_through)(void (*next)(void));

static void go_on(void);

TRACED void leaf(void **frames, long depth)
{
	FILLER();
	KEEP(frames);
	KEEP(depth);
}

/* On one processor, the daemon runs as soon as it is woken, and the switch counts as forced. */
static long count_waits(void)
{
	struct rusage usage;

	CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
	return usage.ru_nvcsw + usage.ru_nivcsw;
}

static TRACED void arrive(void)
{
	void *frames[FRAMES];
	int depth = backtrace(frames, FRAMES);

	CHECK(depth < FRAMES);
	long before = count_waits();

	leaf(frames, depth);
	waits += count_waits() > before;
	calls++;
}

static TRACED void plain(void)
{
	go_on();
	FILLER();
}

static TRACED void varying(void)
{
	char *room = alloca(next_random(&random_state) % 9000 + 1);

	KEEP(room);
	go_on();
	KEEP(room);
}

/* With both, a compiler keeps the frame's top in a word of the frame. */
static TRACED void realigned(long a, long b, long c, long d, long e, long f, long on_stack)
{
	_Alignas(256) char aligned[256];
	char *room = alloca((size_t)(a + b + c + d + e + f)), *start = aligned;

	KEEP(start);
	go_on();
	KEEP(room);
	KEEP(on_stack);
}

static TRACED void large(void)
{
	char bytes[40000], *start = bytes;

	KEEP(start);
	go_on();
	KEEP(start);
}

static int compare(const void *a, const void *b)
{
	(void)a, (void)b;
	go_on();
	return 0;
}

static void on_signalled(int number, siginfo_t *info, void *context)
{
	(void)number, (void)info, (void)context;
	go_on();
	FILLER();
}

static TRACED void go_on(void)
{
	int pair[2] = {0};
	unsigned way = depth_left-- ? next_random(&random_state) % 24 : UINT32_MAX;

	if (way == UINT32_MAX)
		arrive();
	else if (way < 2)
		raise(way ? SIGUSR1 : SIGUSR2);
	else if (way < 6)
		varying();
	else if (way < 10)
		realigned(1, 2, 3, 4, 5, way, 7);
	else if (way < 13)
		large();
	else if (way < 17)
		qsort(pair, 2, sizeof(*pair), compare);
	else if (way < 21 && pass_through)
		pass_through(go_on);
	else
		plain();
	FILLER();
}

static void *walk(void *unused)
{
	stack_t own = {.ss_sp = malloc(ALTSTACK_BYTES), .ss_size = ALTSTACK_BYTES};

	CHECK(own.ss_sp && sigaltstack(&own, NULL) == 0);
	for (int i = 0; i < WALKS; i++) {
		depth_left = DEPTH;
		go_on();
	}
	return unused;
}

int main(int argc, char **argv)
{
	on_signal(SIGUSR1, on_signalled, SA_NODEFER);
	on_signal(SIGUSR2, on_signalled, SA_NODEFER | SA_ONSTACK);
	join_thread(start_thread(walk, 0));
	for (int i = 1; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_NOW);

		CHECK(library && (pass_through = dlsym(library, "pass_through")));
		walk(NULL);
		CHECK(dlclose(library) == 0);
	}
	printf("%ld %ld\n", calls, waits);
}
