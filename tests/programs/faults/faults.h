/* The functions of faults.S. Given the page `guarded`, each returns 42. */
#pragma once
#include "check.h"
#include <sys/mman.h>

struct fault {
	int (*function)(void *page);
	const char *at, *after;
};

#define DECLARE_FAULT(name)                                                                        \
	int name(void *);                                                                          \
	extern const char name##_at[], name##_after[]
#define FAULT(name)                                                                                \
	{                                                                                          \
		name, name##_at, name##_after                                                      \
	}

#ifdef __cplusplus
extern "C" {
#endif
DECLARE_FAULT(load_first);
DECLARE_FAULT(load_second);
DECLARE_FAULT(load_last);
DECLARE_FAULT(load_relative);
DECLARE_FAULT(call_through);
DECLARE_FAULT(jump_through);
DECLARE_FAULT(illegal);
DECLARE_FAULT(divide);
#ifdef __cplusplus
}
#endif

extern char guarded[4096];

/* Those that fault only while the page is protected. */
static const struct fault page_faults[] = {
        FAULT(load_first),    FAULT(load_second),  FAULT(load_last),
        FAULT(load_relative), FAULT(call_through), FAULT(jump_through),
};

enum {
	PAGE_FAULTS = sizeof page_faults / sizeof *page_faults
};

static inline void protect(int protection)
{
	CHECK(mprotect(guarded, sizeof guarded, protection) == 0);
}
