/* Keeps perf's samples out of step with a loop of the target's.
 *
 * The kernel's period is fixed: a change to an event does not reach the copies that threads have
 * inherited from it. So the kernel gets a shorter period than was asked for, by a ratio that is far
 * from every simple fraction and is drawn anew for each run. Its samples then spread evenly over a
 * loop of any round length, though a loop of another length can still keep step by chance. The
 * surplus samples are dropped at random. Plain data, for one thread.
 */
#pragma once
#include <stdint.h>

struct detuning {
	uint64_t period_ns; /* the kernel's */
	double surplus;     /* of each of its periods, the part that is one too many */
	double owed;        /* the periods that are still to be dropped */
	double drop_at;     /* the value of `owed` at which the next one is */
	unsigned short random[3];
};

struct detuning detuning_begin(uint64_t period_ns, uint64_t seed);

/* Converts the kernel's periods to those that were asked for. The sum is never off by over one. */
uint64_t detuning_convert(struct detuning *detuning, uint64_t periods);
