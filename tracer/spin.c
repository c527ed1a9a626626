#include "tracer/spin.h"

#include <sched.h>

#include "base/clock.h"
#include "base/macros.h"

#define LONG_YIELD_NS (500 * NS_PER_US)
#define SHORTEST_BAN_NS NS_PER_MS /* one long yield may only have let our other threads run */
#define LONGEST_BAN_NS (500 * NS_PER_MS)
#define BAN_GROWTH 8
#define CALM_YIELDS 1000 /* with no long one among them, the machine is not busy */

static _Thread_local struct {
	uint64_t until_ns, length_ns;
	uint64_t yields; /* since it began */
} ban;

bool spin_once(uint64_t now_ns)
{
	if (now_ns < ban.until_ns)
		return false;
	sched_yield();
	ban.yields++;

	uint64_t after_ns = clock_now_ns();

	if (after_ns - now_ns <= LONG_YIELD_NS)
		return true;
	ban.length_ns = ban.yields > CALM_YIELDS ? 0 : BAN_GROWTH * ban.length_ns;
	ban.length_ns = MIN_OF(MAX_OF(ban.length_ns, SHORTEST_BAN_NS), LONGEST_BAN_NS);
	ban.until_ns = after_ns + ban.length_ns;
	ban.yields = 0;
	return true;
}
