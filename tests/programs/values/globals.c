/* Has global variables of several kinds, and changes them at each request. */
#include "check.h"

struct settings {
	const char *name;
	int sizes[3];
	struct settings *next;
};

long served = 41;
struct settings settings = {"main", {1, 2, 3}, &settings};
static volatile short hidden = -7;

TRACED void serve(void)
{
	served++;
	optind = (int)served + hidden;
}

int main(void)
{
	announce_ready();
	while (await_line()) {
		serve();
		announce_done();
	}
}
