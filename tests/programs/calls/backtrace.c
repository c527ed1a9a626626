/* backtrace() and __builtin_return_address see the real callers of traced functions. */
#include "check.h"
#include <dlfcn.h>
#include <execinfo.h>

static void expect_in(void *address, const char *function)
{
	Dl_info info;
	CHECK(dladdr(address, &info) && info.dli_sname && !strcmp(info.dli_sname, function));
	printf("%s+%td\n", function, (char *)address - (char *)info.dli_saddr);
}

TRACED int inner(void)
{
	static const char *const callers[] = {"inner", "middle", "outer", "main"};
	void *frames[32];
	int depth = backtrace(frames, 32);
	CHECK(depth > 4 && frames[1] == __builtin_return_address(0));
	for (int i = 0; i < 4; i++)
		expect_in(frames[i], callers[i]);
	return depth;
}

/* Its call starts within the first five bytes and ends just before the epilogue. */
TRACED int middle(void)
{
	int depth = inner();
	KEEP(depth);
	return depth;
}

TRACED int outer(void)
{
	int depth = middle();
	expect_in(__builtin_return_address(0), "main");
	return depth;
}

int main(void)
{
	for (int i = 0; i < 10; i++)
		printf("depth %d\n", outer());
}
