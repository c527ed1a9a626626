/* Cleaning up after a sonde that died, from the journal in the target: see engine_recover.
 *
 * Once the code is restored no thread enters a trampoline, and those inside leave by themselves.
 * So the process is stopped and let go a few times, until none is inside and our memory can be
 * unmapped. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

/* Whether a dead sonde has left something in the process that this release can remove. It also says
 * whether another release has left an agent there. Any thread may ask. */
bool recover_is_needed(pid_t pid, bool *has_other_release);
