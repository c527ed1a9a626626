/* Generates parse_query, and then render_page at the same address, as a JIT compiler would. Each
 * calls visit, which makes a system call, waits for a lock, and uses as many milliseconds as the
 * first argument says: three times as many under parse_query.
 *
 * With "late", the perf map is written only at the end. With "attach", that is after "done". */
#include "check.h"

#include <stdatomic.h>
#include <sys/mman.h>

/* push rbp; mov rbp, rsp; call rsi; pop rbp; ret */
static const char code[] = "\x55\x48\x89\xe5\xff\xd6\x5d\xc3";

static pthread_mutex_t busy_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int is_held;
static char path[64];

static void *hold_until_wanted(void *unused)
{
	pthread_mutex_lock(&busy_lock);
	is_held = 1;
	while (__atomic_load_n(&busy_lock.__data.__lock, __ATOMIC_RELAXED) < 2)
		sleep_us(100);
	sleep_us(1000);
	is_held = 0;
	pthread_mutex_unlock(&busy_lock);
	return unused;
}

TRACED static void visit(long ms)
{
	pthread_t holder = start_thread(hold_until_wanted, 0);

	while (!is_held)
		sleep_us(100);
	pthread_mutex_lock(&busy_lock);
	pthread_mutex_unlock(&busy_lock);
	join_thread(holder);
	CHECK(access("/sonde-visit", F_OK));
	for (clock_t end = clock() + ms * CLOCKS_PER_SEC / 1000; clock() < end;)
		for (volatile int i = 0; i < 100000; i++)
			continue;
}

static void announce(const void *page, const char *name)
{
	FILE *map = fopen(path, "a");

	CHECK(map && fprintf(map, "%lx %zx %s\n", (long)page, sizeof code, name) > 0);
	CHECK(fclose(map) == 0);
}

TRACED static void generate_and_run(void *page, const char *name, long ms)
{
	if (name)
		announce(page, name);
	memcpy(page, code, sizeof code);
	((void (*)(long, void (*)(long)))page)(ms, visit);
	KEEP(page);
}

int main(int argc, char **argv)
{
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
	                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int is_late = has_argument(argv, "late");

	CHECK(argc > 1 && page != MAP_FAILED);
	snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
	CHECK(is_late || symlink(path, "perf.map") == 0); /* for the test to remove it by */
	if (has_argument(argv, "attach"))
		await_attach();
	for (int i = 0; i < 2; i++) {
		const char *name = i ? "render_page" : "parse_query";

		generate_and_run(page, is_late ? NULL : name, atol(argv[1]) * (i ? 1 : 3));
		/* The compiler would know this for a loop of two, and give each call its own
		 * address. */
		KEEP(i);
	}
	if (has_argument(argv, "attach"))
		await_detach();
	if (is_late)
		announce(page, "written_late");
	return 0;
}
