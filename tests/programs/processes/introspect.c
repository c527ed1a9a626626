/* Prints what a process inherits and can see of itself, so that a tracer's leftovers show. */
#include "check.h"
#include <fcntl.h>
#include <sys/personality.h>
#include <sys/resource.h>

TRACED void describe(void)
{
	sigset_t blocked;

	for (int fd = 0; fd < 1024; fd++)
		if (fcntl(fd, F_GETFD) >= 0)
			printf("fd %d flags %x\n", fd, fcntl(fd, F_GETFL));
	sigprocmask(SIG_SETMASK, NULL, &blocked);
	for (int number = 1; number < 32; number++) {
		struct sigaction action;

		sigaction(number, NULL, &action);
		printf("signal %d ignored %d blocked %d\n", number, action.sa_handler == SIG_IGN,
		       sigismember(&blocked, number));
	}
	for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
		struct rlimit limit;

		getrlimit(resource, &limit);
		printf("limit %d %lu\n", resource, limit.rlim_cur);
	}
	for (char **variable = environ; *variable; variable++)
		puts(*variable);
	printf("personality %d nice %d\n", personality(0xffffffff), getpriority(PRIO_PROCESS, 0));
	printf("children %d\n", waitpid(-1, NULL, WNOHANG | __WALL));
}

int main(void)
{
	describe();
}
