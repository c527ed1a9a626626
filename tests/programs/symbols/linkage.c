/* An ordinary program with a constructor, threads and TLS, to be linked in many different ways. */
#include "check.h"

static __thread long subtotal;

TRACED static long add(long n)
{
	FILLER();
	return subtotal += n;
}

TRACED static long add_double(long n)
{
	FILLER();
	return add(2 * n);
}

__attribute__((constructor)) static void before_main(void)
{
	add(7);
}

static void *worker(void *)
{
	long (*volatile pointer)(long) = add_double;
	for (int i = 1; i <= 100; i++)
		pointer(i);
	return (void *)subtotal;
}

int main(void)
{
	pthread_t first = start_thread(worker, 0), second = start_thread(worker, 0);
	long total = join_thread(first) + join_thread(second) + subtotal;
	CHECK(total == 20207);
	printf("%ld\n", total);
}
