/* usage: named_jobs COUNT. Runs that many short threads in turn. Each makes a call, and then names
 * itself after its id as the last thing that it does. */
#include "check.h"

#include <sys/prctl.h>

TRACED void job(void)
{
	sleep_us(1);
}

static void *run(void *unused)
{
	char name[16];

	job();
	snprintf(name, sizeof(name), "job-%d", gettid());
	CHECK(prctl(PR_SET_NAME, name) == 0);
	return unused;
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	for (long left = atol(argv[1]); left > 0; left--)
		join_thread(start_thread(run, 0));
	return 0;
}
