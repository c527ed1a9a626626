/* Spends its time in functions that exist only inlined. Tests find the lines by their marks.
 *
 * With no argument it computes for half a second of CPU time. "lock" makes a thread wait for a
 * mutex, and "serve" computes from the attach handshake until its input ends. */
#include "check.h"

#include <mutex>
#include <poll.h>

#define INLINED inline __attribute__((always_inline))

static std::mutex till;
static volatile pid_t waiter;

namespace shop
{
struct Scale {
	static INLINED uint64_t weigh(uint64_t x)
	{
		__asm__ volatile(".rept 200; imul %0, %0; .endr" : "+r"(x)); /* @weigh */
		return x;
	}
};
} // namespace shop

namespace
{
INLINED uint64_t price(uint64_t x)
{
	return shop::Scale::weigh(x) + 1; /* @price </script><img src=x> */
}
} // namespace

extern "C" TRACED uint64_t checkout(uint64_t x)
{
	for (int i = 0; i < 20000; i++)
		x = price(x); /* @checkout */
	return x;
}

static INLINED void serve_one(void)
{
	checkout(3); /* @serve_one */
}

static INLINED void open_till(void)
{
	std::lock_guard<std::mutex> guard(till); /* @open_till */
	__asm__ volatile("");
}

extern "C" TRACED void *cashier(void *)
{
	waiter = gettid();
	open_till(); /* @cashier */
	return nullptr;
}

static void contend(void)
{
	till.lock();
	pthread_t thread = start_thread(cashier, 0);

	/* The first word of glibc's mutex is 2 once it has a waiter. */
	while (*(volatile int *)till.native_handle() != 2)
		sleep_us(500);
	await_state(waiter, 'S');
	sleep_us(20000);
	till.unlock();
	join_thread(thread);
}

int main(int, char **argv)
{
	bool serves = has_argument(argv, "serve");
	struct pollfd input = {0, POLLIN, 0};

	if (has_argument(argv, "lock")) {
		contend();
		return 0;
	}
	if (serves)
		announce_ready();
	while (serves ? poll(&input, 1, 0) <= 0 : clock() < CLOCKS_PER_SEC / 2) {
		serve_one(); /* @main */
		__asm__ volatile("");
	}
	return 0;
}
