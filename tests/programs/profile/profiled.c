/* Spends its CPU time in known shares, waits in known calls, and runs generated code. */
#include "check.h"

#include <sys/epoll.h>
#include <sys/mman.h>

/* So many symbols take a tracer longer to read than a thread of this program lives. */
#ifdef MANY_SYMBOLS
__asm__(".macro filler\n"
        ".type filler_\\@, @function\n"
        "filler_\\@: .byte 0\n"
        ".size filler_\\@, 1\n"
        ".endm\n"
        ".pushsection .text\n"
        ".rept 300000\n"
        "filler\n"
        ".endr\n"
        ".popsection");
#endif

static long cpu_ns(void)
{
	struct timespec t;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000000000L + t.tv_nsec;
}

TRACED static void count_down(long count)
{
	while (count--)
		KEEP(count);
}

static inline __attribute__((always_inline)) void burn(void (*work)(long), long ms)
{
	for (long end = cpu_ns() + ms * 1000000; cpu_ns() < end;)
		work(300000);
}

TRACED static void three_parts(long ms)
{
	burn(count_down, 3 * ms);
}

TRACED static void *one_part(void *ms)
{
	burn(count_down, (long)ms);
	return NULL;
}

TRACED static void *reader(void *fd)
{
	char byte;

	CHECK(read((long)fd, &byte, 1) == 1);
	return NULL;
}

/* A sampler that stopped this thread would keep its time-outs from ever coming. */
TRACED static void poller(void)
{
	struct epoll_event event;
	int fd = epoll_create1(0);

	for (int i = 0; i < 4; i++)
		CHECK(epoll_wait(fd, &event, 1, 100) == 0);
}

static void wait_about(void)
{
	int fds[2];

	CHECK(pipe(fds) == 0);
	pthread_t thread = start_thread(reader, fds[0]);

	poller();
	CHECK(write(fds[1], "", 1) == 1);
	join_thread(thread);
}

TRACED static void run_generated(long ms)
{
	/* push rbp; mov rbp, rsp; again: dec rdi; jnz again; pop rbp; ret */
	static const char code[] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
	                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char path[64];

	memcpy(page, code, sizeof code);
	snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
	FILE *map = fopen(path, "w");

	CHECK(map && fprintf(map, "%lx %zx Jit::hot loop\n", (long)page, sizeof code) > 0);
	fclose(map);
	puts(path);
	burn((void (*)(long))page, ms);
}

int main(int argc, char **argv)
{
	CHECK(argc > 2);
	long ms = atol(argv[2]);

	if (has_argument(argv, "attach"))
		await_attach();
	if (has_argument(argv, "fork")) {
		pid_t child = fork();

		if (child) {
			reap(child);
			return 0;
		}
	}
	if (has_argument(argv, "shares")) {
		pthread_t thread = start_thread(one_part, ms);

		three_parts(ms);
		join_thread(thread);
	} else if (has_argument(argv, "brief")) {
		for (long i = 0; i < ms; i++)
			join_thread(start_thread(one_part, 1));
	} else if (has_argument(argv, "waits")) {
		wait_about();
	} else {
		run_generated(ms);
	}
	if (has_argument(argv, "attach"))
		await_detach();
	return 0;
}
