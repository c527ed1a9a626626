/* A thread that is not the leader calls exec while two others are inside a traced call. */
#include "check.h"

static pthread_barrier_t parked;

TRACED long work(long n)
{
	FILLER();
	return n + 2;
}

TRACED void park(void)
{
	pthread_barrier_wait(&parked);
	for (;;)
		pause();
}

TRACED void replace_image(void)
{
	char pid[16];
	snprintf(pid, sizeof pid, "%d", getpid());
	CHECK(execl("./target", "./target", pid, NULL) == 0);
}

static void *worker(void *executes)
{
	if (!executes)
		park();
	pthread_barrier_wait(&parked);
	replace_image();
	return NULL;
}

int main(int argc, char **argv)
{
	for (int i = 0; i < 100; i++)
		CHECK(work(i) == i + 2);
	if (argc > 1) {
		CHECK(atoi(argv[1]) == getpid());
		puts("second image");
		return 0;
	}
	pthread_barrier_init(&parked, NULL, 3);
	start_thread(worker, 0);
	start_thread(worker, 1);
	park();
}
