/* Which engine runs a script. docs/d-kernel.md has the rules. */
#pragma once
#include "analyses/script/probes.h"
#include "ui/cli/dtrace_flags.h"

/* Whether sonde was run under the name dtrace. */
bool dtrace_is_its_name(const char *argv0);

/* Whether the script sees every process. Ask once it is parsed, since it may name a process. */
bool dtrace_is_system(const struct dtrace_flags *flags, const struct probe_targets *targets);

/* Whether a script that has been parsed and matched for ptrace must be for the kernel engine. */
bool dtrace_needs_kernel(const struct dtrace_flags *flags, const struct probe_targets *targets,
                         const struct script *script, struct script_probes *probes);
