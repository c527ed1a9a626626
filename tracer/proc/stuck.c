#include "tracer/proc/stuck.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "tracer/proc/status.h"

enum {
	LOOK_EVERY_MS = 5
};

static bool is_in_state(pid_t tid, char state)
{
	struct status status;

	return status_read(tid, &status) && status.state == state;
}

bool stuck_in_kernel(pid_t tid)
{
	return is_in_state(tid, 'D');
}

/* Such a thread sleeps where the kernel looks for signals, as no other does. */
bool stuck_in_freezer(pid_t tid)
{
	struct buffer where = {0};
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/wchan", tid);
	bool is_there =
	        file_read(path, 128, &where) && (!strcmp(buffer_text(&where), "do_freezer_trap") ||
	                                         !strcmp(buffer_text(&where), "get_signal"));

	buffer_free(&where);
	return is_there && is_in_state(tid, 'S');
}

bool stuck_for_long(pid_t pid, unsigned patience_ms)
{
	pid_vec tids = {0};

	status_threads(pid, &tids);
	for (unsigned waited_ms = 0;; waited_ms += LOOK_EVERY_MS) {
		for (size_t i = tids.count; i--;)
			if (!stuck_in_kernel(tids.items[i]) && !stuck_in_freezer(tids.items[i]))
				vec_swap_remove(&tids, i);
		if (!tids.count || waited_ms >= patience_ms)
			break;
		usleep(LOOK_EVERY_MS * 1000);
	}
	bool lasts = tids.count;

	vec_free(&tids);
	return lasts;
}
