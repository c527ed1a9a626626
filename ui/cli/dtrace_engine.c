#include "ui/cli/dtrace_engine.h"

#include <string.h>

#include "analyses/script/provider.h"
#include "kernel/access.h"
#include "symbols/btf/catalog.h"

bool dtrace_is_its_name(const char *argv0)
{
	return strcmp(basename(argv0), "dtrace") == 0;
}

bool dtrace_is_system(const struct dtrace_flags *flags, const struct probe_targets *targets)
{
	return !targets->pids.count || flags->script_options.systemwide ||
	       dtrace_is_its_name(flags->program);
}

/* The kernel's own provider of that name, or the lack of one, may match more than ptrace's has. */
static bool may_match_in_kernel(const struct script_description *description,
                                const struct probe_targets *targets)
{
	const char *name = description->parts[VM_PROVIDER];

	for (const struct provider *const *each = providers; *each; each++)
		if ((*each)->name && strcmp((*each)->name, name) == 0)
			return (*each)->offer && *each != &dtrace_provider &&
			       *each != &profile_provider;
	return !description->names_target && (!*name || !targets->pids.count);
}

static bool has_kernel_description(const struct probe_targets *targets, const struct script *script,
                                   struct script_probes *probes, bool is_system)
{
	vec_foreach (clause, &script->clauses)
		for (const struct script_description *each = clause->descriptions; each;
		     each = each->next)
			if (!probes_matched(probes, each) &&
			    (probes_only_in_kernel(each) ||
			     (is_system && may_match_in_kernel(each, targets) &&
			      btf_catalog_open(NULL))))
				return true;
	return false;
}

/* What can do without the kernel engine does so where that is out of reach: a listing, and a script
 * whose descriptions need not match. */
bool dtrace_needs_kernel(const struct dtrace_flags *flags, const struct probe_targets *targets,
                         const struct script *script, struct script_probes *probes)
{
	const struct script_options *options = &flags->script_options;
	bool is_system = dtrace_is_system(flags, targets);

	if (options->engine == SCRIPT_ENGINE_KERNEL)
		return true;
	if (is_system && probes_need_target(probes))
		return !(flags->list || flags->only_compile) || btf_catalog_open(NULL);
	return has_kernel_description(targets, script, probes, is_system) &&
	       (!options->zdefs || kernel_check_access(NULL));
}
