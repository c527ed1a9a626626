/* Uses CPU time in ways that are hard to sample, and prints as JSON how many milliseconds went to
 * each of its functions, by the kernel's clocks.
 *
 *   cpu_shapes SHAPE BURST_US TOTAL_MS [attach] [apart]
 *
 * A burst is `opening` and then `closing`, of equal length. Bursts vary by a quarter either way,
 * except in the shapes "steps" and "clock", where they follow each other exactly, by CPU time or,
 * asleep, by the clock. With "apart", a new thread does it all. */
#include "check.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

static struct {
	long opening_ns, closing_ns, steady_ns, copying_ns;
} * spent; /* shared with the children */

static long burst_us, rounds_per_us;

static long cpu_ns(void)
{
	struct timespec t;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000000000L + t.tv_nsec;
}

static inline __attribute__((always_inline)) long compute(long rounds)
{
	long start_ns = cpu_ns();

	while (rounds--)
		KEEP(rounds);
	return cpu_ns() - start_ns;
}

TRACED static void opening(void)
{
	__atomic_add_fetch(&spent->opening_ns, compute(rounds_per_us * burst_us / 2), 0);
}

TRACED static void closing(void)
{
	__atomic_add_fetch(&spent->closing_ns, compute(rounds_per_us * burst_us / 2), 0);
}

TRACED static void steady(void)
{
	spent->steady_ns += compute(rounds_per_us * burst_us);
}

TRACED static void *burst(void *unused)
{
	opening();
	closing();
	return unused;
}

TRACED static void rest(void)
{
	usleep(burst_us);
	KEEP(burst_us);
}

/* Nearly all of this is time in the kernel. */
TRACED static void copying(void)
{
	static char bytes[256 << 10];
	long start_ns = cpu_ns();
	int fd = open("/dev/zero", O_RDONLY);

	while (cpu_ns() - start_ns < burst_us * 1000)
		for (int i = 0; i < 10; i++)
			CHECK(read(fd, bytes, sizeof bytes) > 0);
	close(fd);
	spent->copying_ns += cpu_ns() - start_ns;
}

/* Computes or sleeps until the given half of a burst's time has come round. */
static inline __attribute__((always_inline)) long await_half(long half, int sleeps)
{
	long start_ns = cpu_ns(), half_ns = burst_us * 500;

	for (long at_ns; (at_ns = sleeps ? now_ns() : cpu_ns()) / half_ns % 2 != half;)
		if (sleeps)
			sleep_us((half_ns - at_ns % half_ns) / 1000);
		else
			compute(10 * rounds_per_us);
	return sleeps ? half_ns : cpu_ns() - start_ns;
}

TRACED static void first_half(int sleeps)
{
	spent->opening_ns += await_half(1, sleeps);
}

TRACED static void second_half(int sleeps)
{
	spent->closing_ns += await_half(0, sleeps);
}

static int is_exact(const char *shape)
{
	return !strcmp(shape, "steps") || !strcmp(shape, "clock");
}

static void take_turn(const char *shape)
{
	if (!strcmp(shape, "threads")) {
		join_thread(start_thread(burst, 0));
		steady();
	} else if (!strcmp(shape, "processes")) {
		pid_t child = fork();

		if (!child) {
			burst(NULL);
			_exit(0);
		}
		reap(child);
		steady();
	} else if (!strcmp(shape, "sleeps")) {
		burst(NULL);
		rest();
	} else if (is_exact(shape)) {
		first_half(!strcmp(shape, "clock"));
		second_half(!strcmp(shape, "clock"));
	} else {
		CHECK(!strcmp(shape, "kernel"));
		steady();
		copying();
	}
}

static long total_ms(void)
{
	long us = 0;

	for (int who = RUSAGE_CHILDREN; who <= RUSAGE_SELF; who++) {
		struct rusage usage;

		getrusage(who, &usage);
		us += (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 +
		      usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
	}
	return us / 1000;
}

static void *take_turns(void *arguments)
{
	char **argv = arguments;

	while (spent->opening_ns + spent->closing_ns + spent->steady_ns + spent->copying_ns <
	       atol(argv[3]) * 1000000) {
		burst_us = (long)((is_exact(argv[1]) ? 1 : 0.75 + drand48() / 2) * atof(argv[2]));
		take_turn(argv[1]);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	CHECK(argc > 3);
	spent = mmap(NULL, sizeof *spent, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
	             0);
	rounds_per_us = 1 + 2000000 * 1000L / compute(2000000);
	if (has_argument(argv, "attach"))
		await_attach();
	if (has_argument(argv, "apart"))
		join_thread(start_thread(take_turns, (long)argv));
	else
		take_turns(argv);
	printf("{\"opening\": %ld, \"closing\": %ld, \"steady\": %ld, \"copying\": %ld, "
	       "\"total\": %ld}\n",
	       spent->opening_ns / 1000000, spent->closing_ns / 1000000, spent->steady_ns / 1000000,
	       spent->copying_ns / 1000000, total_ms());
	if (has_argument(argv, "attach"))
		await_detach();
	return 0;
}
