/* Downloads debug files from the servers in DEBUGINFOD_URLS. The downloads run on threads of their
 * own, so each thread that needs a file can choose how long to wait. If a file arrives after
 * everyone has stopped waiting, its image still gains the names: see image_with_names. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct image;

struct download_wait {
	const char *path;     /* of the object whose debug file it is */
	uint64_t began_ns;    /* when the download was asked for */
	uint64_t progress_ns; /* when bytes last arrived; at first, began_ns */
};

/* Decides how long a thread waits for a download. */
struct download_patience {
	/* Asked before a wait, and many times a second during it. NULL never waits. */
	bool (*may_wait)(void *context, const struct download_wait *wait);
	void *context;
};

/* Sets the default, for threads that have no patience of their own. At first, they wait until the
 * download ends. */
void download_set_patience(struct download_patience patience);

bool download_may_wait(const struct download_wait *wait); /* asks the default */

/* Sets the calling thread's own patience, or the default for NULL, and returns the previous one.
 * The pointer must stay valid. */
const struct download_patience *download_set_own_patience(const struct download_patience *patience);

/* `arrived` is called, on another thread, for each image that gains its debug file late. Once this
 * has returned, the earlier callback is not running. It may be NULL. */
void download_on_late(void (*arrived)(void *context, struct image *img), void *context);

/* The path of some object whose debug file is late and has yet to arrive; or NULL. The caller frees
 * it. */
char *download_still_missing(void);
