/* usage: system_calls COUNT [clock]
 * Makes COUNT of the cheapest system calls, and prints the median batch's nanoseconds per call.
 * With "clock" it reads the clock instead, as a probe does. */
#include "check.h"
#include "median.h"
#include <x86intrin.h>

enum {
	BATCHES = 525 /* so brief that few are preempted */
};

int main(int argc, char **argv)
{
	double samples[BATCHES];
	int reads_clock = has_argument(argv, "clock");

	CHECK(argc > 1);
	long size = atol(argv[1]) / BATCHES;

	for (int batch = 0; batch < BATCHES; batch++) {
		long start = now_ns();

		for (long i = 0; i < size; i++) {
			uint64_t result = reads_clock ? __rdtsc() : (uint64_t)getppid();

			KEEP(result);
		}
		samples[batch] = (double)(now_ns() - start) / size;
	}
	printf("ns per call: %f\n", median(samples, BATCHES));
}
