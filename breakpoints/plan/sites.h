/* Builds the sites that tell the agent what to do at each hook. */
#pragma once
#include "breakpoints/plan/demand_private.h"

/* The site for a hook of a demand, which the caller frees. `exit` is the exit that the hook is on,
 * or NULL. `trapped` says that a trap leads to the hook, and not a jump. */
struct site *site_make(const struct demands *demands, const struct demand *demand,
                       const struct hook *hook, const struct unit_exit *exit, bool trapped);

/* For an entry that several instances time: the site of the next one, counting from 1, with no
 * twin of its own yet. NULL past the last. The caller frees it. */
struct site *site_make_twin(const struct demand *demand, const struct site *entry, size_t number);

/* Like site_make, for the hook of a want that is on an edge. */
struct site *site_make_on_edge(const struct demands *demands, const struct demand *demand,
                               const struct want *want, bool trapped);

/* The cheapest way into the agent that can serve the site. */
enum hook_way site_way(const struct site *site);
