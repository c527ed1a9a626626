/* Children by fork ("fork"), or by vfork, posix_spawn and system ("spawn"), call traced code. */
#include "check.h"
#include <spawn.h>

static char *const child_command[] = {"./target", "child", NULL};

TRACED long work(long n)
{
	FILLER();
	return n + 2;
}

static void do_work(int calls)
{
	long n = 0;
	for (int i = 0; i < calls; i++)
		n = work(n);
	CHECK(n == 2 * calls);
}

/* Returns in both processes. */
TRACED pid_t split(void)
{
	pid_t child = fork();
	CHECK(child >= 0);
	return child;
}

static void fork_tree(int generations)
{
	for (int i = 0; generations > 0 && i < 2; i++) {
		pid_t child = split();
		if (child == 0) {
			do_work(50);
			fork_tree(generations - 1);
			exit(0);
		}
		reap(child);
	}
}

static void spawn_three_ways(void)
{
	pid_t child = vfork();
	if (child == 0) {
		do_work(10); /* Still in the parent's memory. */
		execv(child_command[0], child_command);
		_exit(127);
	}
	reap(child);
	CHECK(posix_spawn(&child, child_command[0], NULL, NULL, child_command, environ) == 0);
	reap(child);
	CHECK(system("./target child") == 0);
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	if (!strcmp(argv[1], "child")) {
		do_work(20);
	} else {
		do_work(100);
		if (!strcmp(argv[1], "fork"))
			fork_tree(2);
		else
			spawn_three_ways();
		do_work(100);
	}
	puts(argv[1]);
}
