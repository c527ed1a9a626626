/* What the Overview and the Threads tab show, all of which comes from the same samples. It starts
 * zeroed. */
#pragma once
#include "ui/top/state/outline.h"
#include "ui/top/state/sheet.h"

/* The columns of the Threads tab. The first two are shares of the time, from the samples. */
enum {
	THREAD_BUSY,
	THREAD_BLOCKED,
	THREAD_CPU,
	THREAD_QUEUED,
	THREAD_WAKINGS,
	THREAD_PID,
};

/* What the tree showed before the user went into a function or a thread. */
struct zoom {
	char *focus;
	pid_t tid;
	uint64_t cursor_key;
	bool is_from_threads; /* the Threads tab */
};

struct overview {
	struct samples samples;
	struct threads threads;
	uint64_t sampled, unsampled; /* in the whole run, or since it was zeroed */
	uint64_t saved_span;         /* the samples of one thread in all of a saved report's run */
	char *problem;               /* why no samples come, or NULL */

	struct tree tree;
	struct outline outline;
	VEC(struct zoom) zooms;
	bool is_flame;
	uint64_t flame_least; /* the samples that fill a column, as last drawn */

	struct sheet thread_sheet; /* its subjects are struct thread_row */

	char *source_name;    /* the function whose source is shown, or NULL */
	struct report source; /* its own lines */
};

/* Call it after any change to the samples. The tree is built only `with_tree`. */
void overview_rebuild(struct overview *overview, enum window window, bool keep_order,
                      bool with_tree);

/* Narrows the tree to a function and a thread, either of which may be none. Rebuild afterwards. */
void overview_zoom_in(struct overview *overview, const char *focus, pid_t tid,
                      bool is_from_threads);

/* Undoes the last of those, and returns whether it was from the Threads tab. */
bool overview_zoom_out(struct overview *overview);

void overview_close_source(struct overview *overview);
void overview_zero(struct overview *overview);
void overview_free(struct overview *overview);

/* "worker/4127", or the number alone. The caller frees it. */
char *overview_thread_label(const struct overview *overview, pid_t tid);
