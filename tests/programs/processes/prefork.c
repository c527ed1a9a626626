/* A server whose workers run before the attach: a chain of three generations, the last of which has
 * called exec. On a line of input, each of the four processes calls work() 100 times, and so does a
 * new child of each. They all work again after the detach. */
#include "check.h"

TRACED long work(long n)
{
	FILLER();
	return n + 1;
}

static void do_work(void)
{
	pid_t child = fork();

	for (long i = 0; i < 100; i++)
		CHECK(work(i) == i + 1);
	if (child == 0)
		_exit(0);
	reap(child);
}

/* Starts a child whose standard streams are pipes to us. Returns as fork does. */
static pid_t start_worker(FILE **requests, FILE **answers)
{
	int down[2], up[2];

	CHECK(pipe(down) == 0 && pipe(up) == 0);
	pid_t child = fork();
	if (child == 0) {
		CHECK(dup2(down[0], 0) == 0 && dup2(up[1], 1) == 1);
		close(down[1]);
		close(up[0]);
	} else {
		*requests = fdopen(down[1], "w");
		*answers = fdopen(up[0], "r");
	}
	close(down[0]);
	close(up[1]);
	return child;
}

int main(int argc, char **argv)
{
	FILE *requests = NULL, *answers = NULL;
	pid_t child = 0;
	char line[16];

	for (int generation = 1; argc == 1 && !child; generation++) {
		child = start_worker(&requests, &answers);
		if (!child && generation == 3)
			CHECK(execl(argv[0], argv[0], "last", NULL) == 0);
	}
	CHECK(!child || fgets(line, sizeof line, answers));
	announce_ready();
	while (await_line()) {
		CHECK(!child || (fputs("go\n", requests) >= 0 && fflush(requests) == 0));
		do_work();
		CHECK(!child || fgets(line, sizeof line, answers));
		announce_done();
	}
	if (child) {
		fclose(requests);
		reap(child);
	}
	do_work();
}
