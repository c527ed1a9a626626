/* Where the copies of an inlined function are. The rules at the top of debug_info.h apply. */
#pragma once
#include "symbols/dwarf/debug_info.h"

struct inlined_copies {
	/* Its name in DWARF and a number, which together tell it from all others. */
	const char *entry_name;
	uint64_t identity;

	size_t count;
	uint64_t *hosts; /* the addresses of the functions that have one */
	size_t host_count;
	bool is_async_body;  /* of a Rust async fn, whose name it should go by */
	bool creates_future; /* it is such a function itself, and does none of the work */
};

/* `function` must be one of the image's. */
const struct inlined_copies *debug_inlined_copies(struct image *img,
                                                  const struct inlined_function *function);

/* False if no name in the DWARF holds those bytes. It is far quicker than a walk through it, and
 * does not serve for Go, which keeps its names elsewhere. */
bool debug_may_have_word(struct image *img, const char *word, size_t length);

/* Whether the DWARF has a mangled name that holds those bytes, has no symbol, and passes the test.
 * It takes no walk either, and misses the names of split units. */
bool debug_has_name_without_symbol(struct image *img, const char *word, size_t length,
                                   bool test(const char *raw, void *context), void *context);
