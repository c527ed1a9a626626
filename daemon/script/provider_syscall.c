/* syscall: the entry and return of each system call. */
#include <seccomp.h>
#include <stdio.h>
#include <string.h>

#include "daemon/script/firing.h"
#include "daemon/script/provider.h"

/* Calls that are newer than libseccomp's table go by their numbers, up to this. */
#define CALL_LIMIT 512

static uint32_t id_of(long number, bool returning)
{
	return SYSCALL_IDS + 2 * (uint32_t)number + returning;
}

static void offer_call(struct search *search, long number, const char *name)
{
	struct probe probe = {.id = id_of(number, false),
	                      .names = {NULL, "vmlinux", name, "entry"},
	                      .source = SOURCE_SYSTEM_CALLS};

	search_offer(search, &probe);
	probe.id++;
	probe.names[VM_NAME] = "return";
	search_offer(search, &probe);
}

static void offer(struct search *search)
{
	static char names[CALL_LIMIT][32];
	static bool named;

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
	for (long number = 0; number < CALL_LIMIT; number++)
		if (*names[number] && (search->suggesting || search->description->id ||
		                       search_matches(search, VM_FUNCTION, names[number])))
			offer_call(search, number, names[number]);
}

static const char *arguments(const struct probe *probe)
{
	return strcmp(probe->names[VM_NAME], "entry") == 0 ? "arg0;arg1;arg2;arg3;arg4;arg5"
	                                                   : "arg0;arg1";
}

/* As in the C library, a call that fails returns -1 and sets errno. */
static void system_call(struct firing *firing, const struct system_call *call)
{
	const uint64_t *args = call->args;

	if (call->number < 0 || call->number >= CALL_LIMIT)
		return;
	const struct probe *probe = firing_probe(firing, id_of(call->number, call->returning));
	uint64_t result = system_call_failed(call->result) ? UINT64_MAX : (uint64_t)call->result;

	if (call->returning)
		firing_fire(firing, probe, FIRING(result, result));
	else
		firing_fire(firing, probe,
		            FIRING(args[0], args[1], args[2], args[3], args[4], args[5]));
}

/* The call that has made a thread or a process returns in that too, with 0. */
static void life(struct firing *firing, enum life_event event, long detail)
{
	if (event == LIFE_THREAD_STARTED)
		system_call(firing, &(struct system_call){.returning = true, .number = detail});
}

const struct provider syscall_provider = {.name = "syscall",
                                          .offer = offer,
                                          .arguments = arguments,
                                          .system_call = system_call,
                                          .life = life};
