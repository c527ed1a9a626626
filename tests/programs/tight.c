/* Calls the functions of tight.S 10 times each, and says whether the tracer has planted an int3,
 * which it can tell by the SIGTRAP handler that comes with one. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

int main(void)
{
	int sum = 0;

	for (int i = 0; i < 10; i++) {
		sum += tight_exit() + tight_direct() + tight_roomy() + tight_indirect(tight_exit);
		take(NULL);
	}
	puts(catches_sigtrap() ? "traps" : "jumps");
	return sum != 40;
}
