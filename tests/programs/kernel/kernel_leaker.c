/* For each line of input, makes the kernel allocate known amounts, and keep a part of them. */
#include "check.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

enum {
	KEPT_PIPES = 200,
	CLOSED_EVENTS = 500,
	PAGE = 4096,
	KEPT_PAGES = 8192,
};

static TRACED void keep_pipes(void)
{
	for (int i = 0, ends[2]; i < KEPT_PIPES; i++)
		CHECK(pipe(ends) == 0);
}

static TRACED void close_events(void)
{
	for (int i = 0; i < CLOSED_EVENTS; i++)
		CHECK(close(eventfd(0, 0)) == 0);
}

static TRACED void keep_pages(void)
{
	volatile char *pages = mmap(NULL, (size_t)KEPT_PAGES * PAGE, PROT_READ | PROT_WRITE,
	                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(madvise((void *)pages, (size_t)KEPT_PAGES * PAGE, MADV_NOHUGEPAGE) == 0);
	for (size_t i = 0; i < KEPT_PAGES; i++)
		pages[i * PAGE] = 1;
}

int main(void)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	puts("ready");
	while (await_line()) {
		keep_pipes();
		close_events();
		keep_pages();
		puts("done");
	}
	return 0;
}
