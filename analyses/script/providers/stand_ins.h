/* System calls that published scripts name as Solaris does, and whose work Linux gives to a more
 * general call. Such a name enables the general call's probe. The clause then runs only for the
 * uses that the name means, and finds the arguments where it expects them.
 *
 * A script that names the general call too would see an event twice. There the name stands for
 * nothing. */
#pragma once
#include "d/script.h"

/* Whether the description means some uses of the call, which it does not match by name. */
bool stand_in_is_for(const struct script *script, const struct script_description *description,
                     const char *call);

/* Whether it is such a name, which may match no probe. */
bool stand_in_is_named(const struct script_description *description);

/* As `adapt` in struct script_environment. */
void stand_in_adapt(const struct script_clause *clause, int argument, struct buffer *out);
