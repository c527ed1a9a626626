/* How a script gets to a daemon that is no fork of its command. A compiled script is full of
 * pointers, so that daemon compiles it again. Whatever depends on the command's folder or
 * environment has been settled by then: the texts are preprocessed, and the paths are absolute. */
#pragma once
#include "analyses/script/probes.h"
#include "daemon/service.h"

/* What the command has compiled the script from. */
struct script_recipe {
	const struct script_source *sources;
	size_t source_count;
	struct script_macros macros;
	struct script_options options; /* as before any pragma; its pointers are not followed */
	const struct probe_targets *targets;
};

/* For a struct session_plan. */
extern const struct config_transport recipe_transport;
