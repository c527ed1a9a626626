/* Debug files from the servers in DEBUGINFOD_URLS. They are fetched on threads of their own, so
 * each thread that needs one can choose how long to wait. An image that has had to do without its
 * debug file gains the names when it arrives: see image_fullest. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct image;

struct download_wait {
	const char *path;     /* of the object whose debug file it is */
	uint64_t began_ns;    /* when the download was asked for */
	uint64_t progress_ns; /* that, or when its last bytes came */
};

struct download_patience {
	/* Asked before a wait, and many times a second during it. NULL never waits. */
	bool (*may_wait)(void *context, const struct download_wait *wait);
	void *context;
};

/* Sets it for every thread that has none of its own. At first, they all wait to the end. */
void download_set_patience(struct download_patience patience);

bool download_may_wait(const struct download_wait *wait); /* asks that one */

/* Sets the calling thread's own, and returns what it had. NULL is none. The pointer is kept. */
const struct download_patience *download_set_own_patience(const struct download_patience *patience);

/* `arrived` is called, on another thread, for each image that gains its debug file late. Once this
 * has returned, the earlier callback is not running. It may be NULL. */
void download_on_late(void (*arrived)(void *context, struct image *img), void *context);

/* The path of an object that is still doing without its debug file, which the caller frees; or
 * NULL. */
char *download_still_missing(void);
