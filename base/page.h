/* The size of this system's pages, for what the kernel maps or counts by the page. Code that only
 * needs a span that cannot cross pages uses PAGE_BYTES. */
#pragma once
#include <stdint.h>
#include <unistd.h>

static inline uint64_t page_size(void)
{
	return (uint64_t)getpagesize();
}
