/* The analyses that have a consumer: code of their own inside the target. Freestanding.
 *
 * A line CONSUMER(KIND, name) makes the constant CONSUMER_KIND, and has the agent call name_consume
 * at that kind's probes. A line FRAMELESS(KIND, name) also has it call the functions for frameless
 * sites, which are quicker. agent/consumer.h and agent/private.h declare them all. */
#pragma once

#define CONSUMER_LIST(CONSUMER, FRAMELESS)                                                         \
	FRAMELESS(SCRIPT, script)                                                                  \
	FRAMELESS(LOCKS, locks)                                                                    \
	FRAMELESS(HEAP, heap)
