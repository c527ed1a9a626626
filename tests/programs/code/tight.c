/* Calls the functions of tight.S 10 times each, and says whether the tracer has planted an int3,
 * which it can tell by the SIGTRAP handler that comes with one. With an argument, it does so at
 * each line of input. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

int tight_exit(void), tight_direct(void), tight_roomy(void), tight_indirect(int (*)(void));
void take(char *) __asm__("_ZN5tight4takeEPc");

static int catches_sigtrap(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	unsigned long caught = 0;
	char line[256];

	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, "SigCgt:", 7))
			caught = strtoul(line + 7, NULL, 16);
	fclose(status);
	return caught >> (SIGTRAP - 1) & 1;
}

static __attribute__((noinline)) int call_all(void)
{
	int sum = 0;

	for (int i = 0; i < 10; i++) {
		sum += tight_exit() + tight_direct() + tight_roomy() + tight_indirect(tight_exit);
		take(NULL);
	}
	puts(catches_sigtrap() ? "traps" : "jumps");
	fflush(stdout);
	return sum != 40;
}

int main(int argc, char **argv)
{
	(void)argv;
	if (argc == 1)
		return call_all();
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	puts("ready");
	fflush(stdout);
	while (getchar() != EOF)
		if (call_all())
			return 1;
	return 0;
}
