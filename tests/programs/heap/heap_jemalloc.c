/* Uses jemalloc's own functions, and prints what heap_shapes.c prints. The test may rename them. */
#include "check.h"

#include <jemalloc/jemalloc.h>

TRACED static void extended(void)
{
	void *kept = rallocx(mallocx(100, MALLOCX_ZERO), 100000, 0);

	dallocx(mallocx(200, 0), 0);
	sdallocx(mallocx(300, 0), 300, 0);
	CHECK(xallocx(kept, 1UL << 50, 0, 0) < 1UL << 50);
	CHECK(xallocx(kept, 100001, 0, 0) >= 100001);
	printf("extended 5 %d 1 100001\n", 100 + 100000 + 200 + 300 + 100001);
}

TRACED static void standard(void)
{
	void *blocks[] = {malloc(1000), calloc(10, 20)};

	KEEP(blocks[0]);
	KEEP(blocks[1]);
	free(blocks[1]);
	printf("standard 2 1200 1 1000\n");
}

int main(void)
{
	setbuf(stdout, NULL); /* so that printf allocates nothing */
	extended();
	standard();
	return 0;
}
