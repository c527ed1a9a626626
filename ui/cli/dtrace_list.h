/* What -l prints. */
#pragma once
#include <stdbool.h>

struct buffer;
struct script;
struct script_probes;

/* Appends a line for each probe and, if `verbose`, the types of its args[]. */
void dtrace_list(const struct script *script, struct script_probes *probes, bool verbose,
                 struct buffer *out);
