/* On the line "fork", runs a child. On any other, loads the library that its argument names, if it
 * has not yet, and calls it 100 times. */
#include "check.h"
#include <dlfcn.h>

TRACED long work_main(long n)
{
	FILLER();
	return n + 1;
}

int main(int argc, char **argv)
{
	long (*work)(long) = NULL;
	char line[16];

	CHECK(argc == 2);
	announce_ready();
	for (; fgets(line, sizeof line, stdin); announce_done()) {
		if (!strcmp(line, "fork\n")) {
			pid_t child = fork();

			if (!child)
				execlp("true", "true", NULL);
			reap(child);
			continue;
		}
		if (!work)
			work = (long (*)(long))dlsym(dlopen(argv[1], RTLD_NOW), "work_exported");
		for (long i = 0; i < 100; i++)
			CHECK(work(work_main(i)) == i + 2);
	}
}
