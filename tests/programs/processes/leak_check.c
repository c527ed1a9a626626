/* For a build with a leak checker. Calls work 100 times, and with "leak" loses some memory. */
#include "check.h"

TRACED void *work(size_t size)
{
	FILLER();
	return malloc(size);
}

int main(int, char **argv)
{
	if (has_argument(argv, "attach"))
		await_attach();
	for (int i = 0; i < 100; i++) {
		void *block = work(100);

		if (i >= 50 || !has_argument(argv, "leak"))
			free(block);
	} // NOLINT(clang-analyzer-unix.Malloc)
	puts("worked");
	fflush(stdout);
}
