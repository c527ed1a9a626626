// Spends its time in C, which runs on the thread's own stack, and then waits there.
package main

/*
#include <time.h>
#include <unistd.h>

__attribute__((noinline)) void grind(void)
{
	struct timespec now;

	do {
		for (volatile int i = 0; i < 1000000; i++)
			continue;
		clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	} while (now.tv_sec == 0 && now.tv_nsec < 200000000);
	getppid();
}
*/
import "C"

//go:noinline
func viaC() { C.grind() }

func main() { viaC() }
