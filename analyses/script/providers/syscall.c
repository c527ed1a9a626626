/* syscall: the entry and return of each system call. */
#include <seccomp.h>
#include <stdio.h>
#include <string.h>

#include "analyses/script/firing.h"
#include "analyses/script/probes_private.h"
#include "analyses/script/providers/stand_ins.h"
#include "base/macros.h"

/* DTrace for Linux names some calls as the kernel's source does, and Solaris has its own
 * names for others. */
static const char *usual_name(const char *name)
{
	static const char *const names[][2] = {{"newstat", "stat"},
	                                       {"newlstat", "lstat"},
	                                       {"newfstat", "fstat"},
	                                       {"newuname", "uname"},
	                                       {"sendfile64", "sendfile"},
	                                       {"umount", "umount2"},
	                                       {"exec", "execve"},
	                                       {"exece", "execve"},
	                                       {"rexit", "exit_group"},
	                                       {"gtime", "time"},
	                                       {"pread", "pread64"},
	                                       {"pwrite", "pwrite64"},
	                                       {"lwp_sigmask", "rt_sigprocmask"}};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (strcmp(name, names[i][0]) == 0)
			return names[i][1];
	return NULL;
}

static void offer_call(struct search *search, long number, const char *name, bool is_renamed)
{
	for (int returning = 0; returning < 2; returning++) {
		const struct probe probe = {
		        .id = syscall_probe_id(number, returning),
		        .names = {NULL, "vmlinux", name, returning ? "return" : "entry"},
		        .source = SOURCE_SYSTEM_CALLS};

		if (!is_renamed)
			search_offer(search, &probe);
		else if (search_matches(search, VM_MODULE, probe.names[VM_MODULE]) &&
		         search_matches(search, VM_NAME, probe.names[VM_NAME]))
			search_accept(search, &probe);
	}
}

/* Calls that are newer than libseccomp's table go by their numbers. */
static void offer(struct search *search)
{
	static char names[CALL_LIMIT][32];
	static bool named;
	const char *usual = usual_name(search->description->parts[VM_FUNCTION]);
	bool may_stand_in = stand_in_is_named(search->description);

	if (!search->suggesting && !search_matches(search, VM_NAME, "entry") &&
	    !search_matches(search, VM_NAME, "return"))
		return;
	for (int number = CALL_LIMIT, newest = 0; !named && number--;) {
		char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);

		newest = newest || name;
		if (name)
			snprintf(names[number], sizeof(names[0]), "%s", name);
		else if (!newest)
			snprintf(names[number], sizeof(names[0]), "syscall_%d", number);
		free(name);
	}
	named = true;
	for (long number = 0; number < CALL_LIMIT; number++) {
		bool is_renamed =
		        (usual && strcmp(usual, names[number]) == 0) ||
		        (may_stand_in && stand_in_is_for(search->probes->script,
		                                         search->description, names[number]));

		if (*names[number] &&
		    (is_renamed || search->suggesting || search->description->id ||
		     search_matches(search, VM_FUNCTION, names[number])))
			offer_call(search, number, names[number], is_renamed);
	}
}

static const char *arguments(const struct probe *probe)
{
	return strcmp(probe->names[VM_NAME], "entry") == 0 ? "arg0;arg1;arg2;arg3;arg4;arg5"
	                                                   : "arg0;arg1";
}

static void plan_calls(const struct call_planning *planning)
{
	for (long number = 0; number < CALL_LIMIT; number++)
		for (int returning = 0; returning < 2; returning++) {
			const struct probe *probe =
			        probes_by_id(planning->probes, syscall_probe_id(number, returning));

			planning->root->call_probes[number][returning] = probe ? probe->offset : 0;
			planning->wishes->needs_returns |= probe && returning;
			if (probe_needs_stop(planning->script, probe))
				call_set_add(&planning->wishes->stopped.always, (uint64_t)number);
		}
}

static void system_call(struct firing *firing, const struct system_call *call)
{
	const uint64_t *args = call->args;

	if (call->number < 0 || call->number >= CALL_LIMIT)
		return;
	const struct probe *probe =
	        firing_probe(firing, syscall_probe_id(call->number, call->returning));
	uint64_t result = script_shown_result(call->result);

	if (call->returning)
		firing_fire(firing, probe, FIRING(result, result));
	else
		firing_fire(firing, probe,
		            FIRING(args[0], args[1], args[2], args[3], args[4], args[5]));
}

/* The call that made a new thread or process also returns in the new one, with the result 0. */
static void life(struct firing *firing, enum life_event event, long detail)
{
	if (event == LIFE_THREAD_STARTED)
		system_call(firing, &(struct system_call){.returning = true, .number = detail});
}

const struct provider syscall_provider = {.name = "syscall",
                                          .offer = offer,
                                          .arguments = arguments,
                                          .excuses = stand_in_is_named,
                                          .adapt = stand_in_adapt,
                                          .plan_calls = plan_calls,
                                          .system_call = system_call,
                                          .life = life};
