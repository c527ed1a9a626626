/* Which processes a trace is about, as the daemon and the BPF programs both see it. A pid here is
 * the number that the process has in sonde's pid namespace. */
#pragma once
#include <stdint.h>

enum {
	SCOPE_TARGETS_MAX = 65536
};

struct scope_settings {
	uint32_t daemon, command;
	uint32_t launched;      /* a child that is still sonde until its exec, or 0 */
	uint32_t pid_namespace; /* its inode, or 0 for the first, whose pids need no translating */
	uint32_t is_system, follows;
};

struct scope_state {
	uint64_t has_launched; /* the exec has happened */
	uint64_t missed_children;
};
