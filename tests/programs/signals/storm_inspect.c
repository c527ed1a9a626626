/* As a profiler or a collector would, handlers look at where a storm interrupted traced code: the
 * pc must be in the program, and a backtrace must reach the thread's body. With "altstack" they
 * run on another stack. */
#include "storm.h"
#include "storm_calls.h"
#include <execinfo.h>

enum {
	THREADS = 3,
	TICKS = 1000
};
static __thread void *body_address;
static __thread volatile int ticks, in_loop;
static int use_altstack;
static _Atomic long rounds, handled;
extern const char __executable_start[], etext[];

static void inspect(const char *pc)
{
	void *frames[32];
	int depth = backtrace(frames, 32), found = 0;

	CHECK(pc >= __executable_start && pc < etext);
	for (int i = 0; i < depth; i++)
		found += (frames[i] == pc) + (frames[i] == body_address);
	CHECK(found == 2);
}

static void tick(int, siginfo_t *, void *context)
{
	if (in_loop)
		inspect((const char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP]);
	CHECK(branch(0) == 2);
	handled++;
	ticks++;
	storm_rearm();
}

TRACED long hot_loop(void)
{
	long n = 0;

	body_address = __builtin_return_address(0);
	for (in_loop = 1; ticks < TICKS;)
		n = branch(n);
	in_loop = 0;
	return n / 2;
}

static void *worker(void *)
{
	stack_t stack = {.ss_sp = malloc(1 << 17), .ss_size = 1 << 17};

	CHECK(!use_altstack || sigaltstack(&stack, NULL) == 0);
	storm_start();
	rounds += hot_loop();
	storm_stop();
	return NULL;
}

int main(int, char **argv)
{
	pthread_t threads[THREADS];
	void *frame;

	backtrace(&frame, 1); /* The first call loads libgcc, which a handler must not do. */
	use_altstack = has_argument(argv, "altstack");
	on_signal(SIGALRM, tick, SA_ONSTACK | SA_RESTART);
	for (int i = 0; i < THREADS; i++)
		threads[i] = start_thread(worker, 0);
	for (int i = 0; i < THREADS; i++)
		join_thread(threads[i]);
	expect_calls("leaf", rounds + handled, rounds + handled);
	expect_calls("branch", rounds + handled, rounds + handled);
	puts("every pc was ours");
}
