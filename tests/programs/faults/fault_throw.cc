// A fault's handler throws a C++ exception, which unwinds through the signal frame and through a
// traced function that was stopped in its first or last bytes.
#include "faults.h"

static void handler(int, siginfo_t *, void *)
{
	throw 7;
}

int main()
{
	int caught = 0;

	on_signal(SIGSEGV, handler, SA_NODEFER);
	for (int round = 0; round < 60; round++) {
		protect(round % 3 ? PROT_READ : PROT_NONE);
		for (const fault &fault : page_faults) {
			try {
				CHECK(fault.function(guarded) == 42);
			} catch (int) {
				caught++;
			}
		}
	}
	CHECK(caught == 20 * PAGE_FAULTS);
	printf("%d caught\n", caught);
}
