/* Functions that gcc copies and splits at -O2 -fipa-cp-clone, and two that a linker can fold. */
#include "check.h"

static volatile long sink;

/* Gets a copy for each constant step. */
__attribute__((noinline)) static void scaled(long count, long step)
{
	for (long i = 0; i < count; i++)
		sink += step == 1 ? i : step == 2 ? sink / 3 : sink % step;
}

#define SLOW_PATH(n)                                                                               \
	do {                                                                                       \
		for (int i = 0; i < 3; i++)                                                        \
			CHECK(snprintf(NULL, 0, "%ld %d", (n), i) > 0);                            \
		CHECK(getpid() > 0 && getppid() > 0 && getuid() == geteuid());                     \
	} while (0)

/* Its head jumps to its part. */
static inline void jumps(long n)
{
	if (__builtin_expect(n < 0, 1))
		return;
	SLOW_PATH(n);
}

/* Its head calls its part. */
static inline long calls(long n)
{
	if (__builtin_expect(n < 0, 1))
		return 0;
	SLOW_PATH(n);
	return sink;
}

TRACED long weigh_apples(long count)
{
	return count * sink + 20;
}

TRACED long weigh_pears(long count)
{
	return count * sink + 20;
}

TRACED static void work(long one)
{
	void (*volatile jumps_pointer)(long) = jumps;
	long (*volatile calls_pointer)(long) = calls;

	for (int i = 0; i < 10; i++) {
		scaled(one, 1);
		scaled(one, 2);
		scaled(one, one + 4);
		jumps(one);
		jumps_pointer(one);
		jumps_pointer(-one);
		calls(one);
		calls_pointer(one);
		calls_pointer(-one);
		CHECK(weigh_apples(one) == weigh_pears(one));
	}
}

int main(void)
{
	work(1);
}
