/* A thread waits while another initialises a static variable, and then inside pthread_once. */
#include "check.h"

#include <atomic>
#include <initializer_list>

static void (*user)();
static std::atomic<int> rival_tid;
static pthread_t rival;

static void *run_rival(void *)
{
	rival_tid = gettid();
	user();
	return nullptr;
}

static bool rival_is_in_futex()
{
	char path[64];
	long number = 0;

	snprintf(path, sizeof path, "/proc/self/task/%d/syscall", rival_tid.load());
	FILE *file = fopen(path, "r");

	CHECK(file);
	bool found = fscanf(file, "%ld", &number) == 1 && number == SYS_futex;

	fclose(file);
	return found;
}

/* Lasts until the rival has slept for a while. */
static void initialise()
{
	rival_tid = 0;
	rival = start_thread(run_rival, 0);
	for (int seen = 0; seen < 50; sleep_us(1000))
		seen = rival_tid && rival_is_in_futex() ? seen + 1 : 0;
}

TRACED void use_static()
{
	static int value = (initialise(), 1);

	CHECK(value == 1);
}

TRACED void use_once()
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	CHECK(pthread_once(&once, initialise) == 0);
}

int main()
{
	for (auto each : {use_static, use_once}) {
		user = each;
		user();
		join_thread(rival);
	}
}
