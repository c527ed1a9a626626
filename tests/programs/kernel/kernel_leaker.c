/* For each line of input, makes the kernel allocate known amounts, and keep a part of them. */
#include "check.h"

#include <sys/eventfd.h>
#include <sys/mman.h>

enum {
	KEPT_PIPES = 200,
	CLOSED_EVENTS = 500,
	PAGE = 4096,
	KEPT_PAGES = 8192,
	HUGE_PAGE = 2 << 20,
	HUGE_PAGES = 16,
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

static TRACED void touch_huge_pages(volatile char *start)
{
	for (size_t at = 0; at < (size_t)HUGE_PAGES * HUGE_PAGE; at += PAGE)
		start[at] = 1;
}

/* Keeps the last three quarters of most huge pages, and the first quarter of every fourth. */
static void split_huge_pages(void)
{
	const size_t size = (size_t)HUGE_PAGES * HUGE_PAGE, quarter = HUGE_PAGE / 4;
	char *start = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE,
	                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	start += -(uintptr_t)start % HUGE_PAGE;
	CHECK(madvise(start, size, MADV_HUGEPAGE) == 0);
	touch_huge_pages(start);
	CHECK(madvise(start, size, MADV_NOHUGEPAGE) == 0);
	for (size_t i = 0; i < HUGE_PAGES; i++) {
		char *page = start + i * HUGE_PAGE;

		/* This splits it, unless another thread has it in hand just then. */
		for (int attempt = 0; attempt < 4; attempt++)
			CHECK(madvise(i % 4 ? page + quarter : page, PAGE, MADV_COLD) == 0);
		CHECK(madvise(i % 4 ? page : page + quarter, i % 4 ? quarter : 3 * quarter,
		              MADV_DONTNEED) == 0);
	}
}

int main(void)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	puts("ready");
	while (await_line()) {
		keep_pipes();
		close_events();
		keep_pages();
		split_huge_pages();
		puts("done");
	}
	return 0;
}
