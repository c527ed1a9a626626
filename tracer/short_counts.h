/* System calls that an interrupt makes return a short count although they never sleep. Both
 * functions are for a stopped thread, which may be at the end of one. */
#pragma once
#include "tracer/cpu_x86_64.h"

/* Has a short read of zeros or random bytes made again, which its caller cannot tell from one whole
 * read. True if it changed the registers. */
bool short_count_mend(struct cpu *cpu, pid_t tid);

/* Whether the call copies between descriptors, which cannot be done again. */
bool short_count_is_final(const struct cpu *cpu);
