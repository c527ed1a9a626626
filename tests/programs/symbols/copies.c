/* Functions that gcc copies and splits at -O2 -fipa-cp-clone, and two that a linker can fold. */
#include "check.h"

static volatile long sink;

/* Gets a copy for each constant step. */
__attribute__((noinline)) static void scaled(long count, long step)
{
	for (long i = 0; i < count; i++)
		sink += step == 1 ? i : step == 2 ? sink / 3 : sink % step;
}

/* All but the first test becomes a part. The test is inlined where the function is called by name.
 */
void guarded(long n)
{
	if (n < 0)
		return;
	for (int i = 0; i < 3; i++)
		CHECK(snprintf(NULL, 0, "%ld %d", n, i) > 0);
	CHECK(getpid() > 0 && getppid() > 0 && getuid() == geteuid());
	sleep_us(100);
}

/* With sibling calls, this jumps to the part. */
TRACED void passes_on(long n)
{
	guarded(n);
}

TRACED long weigh_apples(long count)
{
	return count * sink + 20;
}

TRACED long weigh_pears(long count)
{
	return count * sink + 20;
}

TRACED void work(long one)
{
	void (*volatile pointer)(long) = guarded;

	scaled(one, 1);
	scaled(one, 2);
	scaled(one, one + 4);
	guarded(one);
	passes_on(one);
	pointer(one);
	pointer(-one);
	CHECK(weigh_apples(one) == weigh_pears(one));
}

int main(int argc, char **argv)
{
	if (argv[1])
		await_attach();
	for (int i = 0; i < 10; i++)
		work(1);
	if (argc > 1)
		await_detach();
}
