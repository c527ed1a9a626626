/* Calls whose true times are known, for each way in which tracing could distort them. The first
 * argument names the scene. */
#include "check.h"

#include <fcntl.h>
#include <setjmp.h>
#include <sys/random.h>

static jmp_buf escape;

static long cpu_ns(void)
{
	struct timespec t;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000000000L + t.tv_nsec;
}

/* ---- Recursion ---- */

TRACED void descend(int depth, int leaves_by_jump)
{
	if (depth)
		descend(depth - 1, leaves_by_jump);
	else
		sleep_us(5000);
	if (depth == leaves_by_jump)
		longjmp(escape, 1);
	FILLER();
}

TRACED void pong(int depth);

TRACED void ping(int depth)
{
	sleep_us(1000);
	pong(depth); /* a tail call */
}

TRACED void pong(int depth)
{
	if (depth)
		ping(depth - 1);
	FILLER();
}

static void recursion(void)
{
	long began_ns = now_ns();

	for (int i = 0; i < 4; i++)
		descend(20, -1);
	if (!setjmp(escape))
		descend(20, 10);
	descend(20, -1);
	printf("%ld", now_ns() - began_ns);
	began_ns = now_ns();
	ping(9);
	printf(" %ld\n", now_ns() - began_ns);
}

/* ---- Hooks ---- */

TRACED long tiny(long value)
{
	FILLER();
	return value + 1;
}

TRACED long hand_on(long (*to)(long), long value)
{
	FILLER();
	return to(value); /* a tail call through a pointer, which is a probe's slowest path */
}

TRACED void churn(long rounds)
{
	for (long i = 0; i < rounds; i = hand_on(tiny, i))
		for (int step = 0; step < 200; step++)
			KEEP(step);
}

static void hooks(void)
{
	long began_ns = cpu_ns();

	churn(3000000);
	printf("%ld\n", cpu_ns() - began_ns);
}

/* Samples of the hooks must not show in calls that any interrupt cuts short. */
static void reads(void)
{
	static char bytes[1 << 20];
	int zero = open("/dev/zero", O_RDONLY), urandom = open("/dev/urandom", O_RDONLY);

	for (int i = 0; i < 200; i++) {
		churn(2000);
		CHECK(read(zero, bytes, sizeof(bytes)) == sizeof(bytes));
		churn(2000);
		CHECK(read(urandom, bytes, 1 << 17) == 1 << 17);
		churn(2000);
		CHECK(getrandom(bytes, 1 << 17, 0) == 1 << 17);
	}
}

/* Hot for as long as the file `hot` exists, and calm otherwise. */
static void moods(void)
{
	puts("ready");
	for (fflush(stdout);; sleep_us(1000))
		do
			churn(100);
		while (!access("hot", F_OK));
}

/* ---- Stops ---- */

static void ignore(int number, siginfo_t *info, void *context)
{
	(void)number, (void)info, (void)context;
}

static void *nothing(void *unused)
{
	return unused;
}

TRACED void with_signal(void)
{
	CHECK(raise(SIGUSR1) == 0);
}

TRACED void with_thread(void)
{
	join_thread(start_thread(nothing, 0));
}

TRACED void with_fork(void)
{
	pid_t child = fork();

	if (!child)
		_exit(0);
	reap(child);
}

static void repeat(void (*function)(void))
{
	long began_ns = now_ns();

	on_signal(SIGUSR1, ignore, 0);
	for (int i = 0; i < 300; i++)
		function();
	printf("%ld\n", now_ns() - began_ns);
}

/* A child's signals, which are ignored, wake the sleeper only because it is traced. */
TRACED void nap(void)
{
	sleep_us(200000);
}

static void pestered(void)
{
	pid_t parent = getpid(), child = fork();

	for (int i = 0; !child && i < 100; i++) {
		kill(parent, SIGWINCH);
		sleep_us(1000);
	}
	if (!child)
		_exit(0);
	nap();
	reap(child);
}

/* ---- Ends ---- */

TRACED void leave(int status)
{
	if (status < 0)
		abort();
	exit(status);
}

static void ends(void)
{
	for (int status = -1; status <= 1; status++) {
		pid_t child = fork();

		if (!child)
			leave(status);
		CHECK(waitpid(child, NULL, 0) == child);
	}
}

/* ---- Slow calls ---- */

struct span {
	const char *text;
	long length;
};

TRACED char *scribble(char *text, struct span span, int depth, long a, long b, char *on_stack)
{
	char inner[] = "inner";

	text[0] = on_stack[0] = '#';
	if (depth)
		scribble(inner, span, depth - 1, a, b, strdup("nested"));
	free(on_stack);
	sleep_us(2000);
	return text;
}

static void strings(void)
{
	char text[] = "outer";

	scribble(text, (struct span){"spanned", 7}, 1, 0, 0, strdup("freed"));
}

TRACED void tread(void)
{
	sleep_us(2000);
}

TRACED void stairs(void)
{
	for (int i = 0; i < 3; i++) {
		churn(20000);
		tread();
	}
	FILLER();
}

static void timeline(void)
{
	struct timespec t;

	clock_gettime(CLOCK_REALTIME, &t);
	stairs();
	printf("%ld\n", t.tv_sec * 1000000000L + t.tv_nsec);
}

enum {
	CROWD = 500
};

static pthread_barrier_t start_line;

static void *nap_thrice(void *unused)
{
	pthread_barrier_wait(&start_line);
	for (int i = 0; i < 3; i++)
		nap();
	return unused;
}

/* Many threads end their slow calls at the same moment. */
static void crowd(void)
{
	pthread_t threads[CROWD];
	long began_ns = now_ns();

	pthread_barrier_init(&start_line, NULL, CROWD);
	for (int i = 0; i < CROWD; i++)
		threads[i] = start_thread(nap_thrice, 0);
	for (int i = 0; i < CROWD; i++)
		join_thread(threads[i]);
	printf("%ld\n", now_ns() - began_ns);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*play)(void);
	} scenes[] = {{"recursion", recursion},
	              {"hooks", hooks},
	              {"crowd", crowd},
	              {"moods", moods},
	              {"reads", reads},
	              {"pestered", pestered},
	              {"ends", ends},
	              {"strings", strings},
	              {"timeline", timeline},
	              {"with_fork", with_fork},
	              {"with_signal", with_signal},
	              {"with_thread", with_thread}};

	for (size_t i = 0; argc > 1 && i < sizeof(scenes) / sizeof(scenes[0]); i++) {
		if (strcmp(argv[1], scenes[i].name) != 0)
			continue;
		if (!strncmp(argv[1], "with_", 5))
			repeat(scenes[i].play);
		else
			scenes[i].play();
		return 0;
	}
	return 2;
}
