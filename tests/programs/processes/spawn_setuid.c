/* usage: spawn_setuid PROGRAM
 * Runs PROGRAM, a setuid copy of this one, in each way that there is to start a child. With no
 * argument, it prints its effective user. */
#include "check.h"
#include <spawn.h>

TRACED long work(long n)
{
	FILLER();
	return n + 1;
}

int main(int argc, char **argv)
{
	char *words[] = {argv[1], NULL};
	pid_t child;

	if (argc == 1)
		return printf("user %d\n", geteuid()) < 0;
	if (!(child = fork()))
		_exit(execvp(words[0], words));
	reap(child);
	if (!(child = vfork())) // NOLINT(clang-analyzer-security.insecureAPI.vfork)
		_exit(execvp(words[0], words));
	reap(child);
	CHECK(posix_spawnp(&child, words[0], NULL, NULL, words, environ) == 0);
	reap(child);
	CHECK(system(words[0]) == 0); // NOLINT(cert-env33-c)
	return work(0) != 1;
}
