/* A generator or coroutine enters the loop once for each stretch that it runs, but counts as one
 * call, from its making to its end. For python.c. */
#pragma once
#include "agent/calls.h"

/* Where the loop's probe has fired. */
struct python_place {
	const struct place *at;
	const struct python_probe *probe;
	int32_t pid;
};

static inline const struct python_probe *python_probe_of(const struct site *site)
{
	return (const struct python_probe *)&site->consumers[site->consumer_count];
}

static inline struct python_tables *python_tables_of(const struct python_probe *probe)
{
	return (void *)((char *)agent_config.arena.header + probe->tables);
}

#pragma GCC visibility push(hidden)

/* Each is given the address of the generator's own frame. */
void python_generator_begin(const struct python_place *in, uint64_t generator, uint32_t function,
                            bool is_coroutine);

/* False for one that was called before the probes went in. */
bool python_generator_is_known(const struct python_place *in, uint64_t generator,
                               uint32_t function);

/* Adds a stretch that has just ended. If that was the last, counts the call, moves *started_ticks
 * back to its start and returns its duration; otherwise returns 0. */
uint64_t python_generator_ran(const struct python_place *in, const struct frame *frame,
                              uint64_t now, uint64_t *started_ticks);

#pragma GCC visibility pop
