// A program's own locks, whose functions do not all have the lock in the first argument register.
#include "check.h"

struct Latch {
	int depth;
};

// Too large for registers, so the caller passes a place for it before the other arguments.
struct Guard {
	Latch *latch;
	long notes[3];
};

Latch by_guard, by_windows;
static int global_depth;

extern "C" {
TRACED Guard take_guard(Latch *latch)
{
	return {latch, {++latch->depth}};
}

TRACED __attribute__((ms_abi)) void take_windows(Latch *latch)
{
	FILLER();
	latch->depth++;
}

TRACED void give_back(Latch *latch)
{
	FILLER();
	latch->depth--;
}

TRACED void take_global()
{
	global_depth++;
}

TRACED void give_global()
{
	global_depth--;
}
}

int main()
{
	for (long i = 0; i < 10; i++) {
		give_back(take_guard(&by_guard).latch);
		take_windows(&by_windows);
		give_back(&by_windows);
		CHECK(getpid() > 0);
		__asm__ volatile("" : : "D"(i));
		take_global();
		give_global();
	}
	return global_depth;
}
