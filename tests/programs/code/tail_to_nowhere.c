/* Tail calls into code that cannot be probed: the vDSO, and code made at run time. */
#include "check.h"
#include <sys/mman.h>

TRACED time_t into_vdso(void)
{
	FILLER();
	return time(NULL);
}

TRACED int into_made_code(int (*code)(void))
{
	FILLER();
	return code();
}

int main(void)
{
	static const unsigned char return_42[] = {0xb8, 42, 0, 0, 0, 0xc3};
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (int i = 0; i < 10; i++)
		memcpy(page + 16 * i, return_42, sizeof return_42);
	CHECK(mprotect(page, 4096, PROT_READ | PROT_EXEC) == 0);
	for (int i = 0; i < 50; i++) {
		CHECK(into_vdso() > 0);
		CHECK(into_made_code((int (*)(void))(page + i % 10 * 16)) == 42);
	}
}
