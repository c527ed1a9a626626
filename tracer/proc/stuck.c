#include "tracer/proc/stuck.h"

#include <string.h>
#include <unistd.h>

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

/* A frozen thread sleeps in the kernel's code for delivering signals, where no other does. */
bool stuck_in_freezer(pid_t tid)
{
	char where[128];

	proc_read(proc_path(tid, "wchan"), where, sizeof(where));
	return (!strcmp(where, "do_freezer_trap") || !strcmp(where, "get_signal")) &&
	       is_in_state(tid, 'S');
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
