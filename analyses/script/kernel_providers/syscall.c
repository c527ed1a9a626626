/* syscall, in the kernel. It has the probes that it has under ptrace, and those of the calls that
 * only 32-bit programs make. */
#include <pthread.h>
#include <seccomp.h>
#include <string.h>

#include "analyses/script/kernel_providers/events.h"
#include "analyses/script/machine.h"
#include "analyses/script/providers/stand_ins.h"
#include "base/dict.h"

enum {
	NARROW_KEYS = PLACE_KEY_LIMIT / 2, /* the keys of 32-bit calls start here */
	ARGUMENT_COUNT = 2,
};

static char *narrow_names[NARROW_KEYS];
static struct dict narrow_calls; /* by name, each one's entry of narrow_names */

static void name_narrow_calls(void)
{
	for (int number = 0; number < NARROW_KEYS; number++) {
		narrow_names[number] =
		        seccomp_syscall_resolve_num_arch(machine_narrow_calls, number);
		if (narrow_names[number])
			dict_put(&narrow_calls, dict_text(narrow_names[number], 0),
			         &narrow_names[number]);
	}
}

static void need_narrow_names(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, name_narrow_calls);
}

static void offer(struct search *search)
{
	syscall_provider.offer(search);
	if (!search_matches(search, VM_NAME, "entry") && !search_matches(search, VM_NAME, "return"))
		return;
	need_narrow_names();
	for (uint32_t number = 0; number < NARROW_KEYS; number++) {
		const char *name = narrow_names[number];

		if (!name || !search_matches(search, VM_FUNCTION, name) ||
		    seccomp_syscall_resolve_name(name) >= 0)
			continue;
		for (uint32_t returning = 0; returning < 2; returning++)
			search_offer(
			        search,
			        &(struct probe){.id = NARROW_SYSCALL_IDS + 2 * number + returning,
			                        .names = {NULL, "vmlinux", name,
			                                  returning ? "return" : "entry"}});
	}
}

static bool place(const struct search *search, const struct probe *probe, probe_place_vec *out,
                  struct error *err)
{
	bool returns = strcmp(probe->names[VM_NAME], "return") == 0;
	struct probe_place each = {.site = {KERNEL_TRACEPOINT, returns ? "sys_exit" : "sys_enter",
	                                    .arguments = ARGUMENT_COUNT},
	                           .routine =
	                                   returns ? "__fire_return"
	                                           : "__fire_entry[__site(0), (uint32_t)__site(1)]",
	                           .stage = STAGE_FIRING,
	                           .key = (probe->id - SYSCALL_IDS) / 2};

	need_narrow_names();
	char **narrow = dict_get(&narrow_calls, dict_text(probe->names[VM_FUNCTION], 0));

	if (probe->id < NARROW_SYSCALL_IDS)
		vec_push(out, each);
	if (narrow) {
		each.key = NARROW_KEYS + (uint32_t)(narrow - narrow_names);
		vec_push(out, each);
	}
	return search_check_routine(search, each.routine, err);
}

static const char *arguments(const struct probe *probe)
{
	return syscall_provider.arguments(probe);
}

const struct provider kernel_syscall_provider = {.name = "syscall",
                                                 .offer = offer,
                                                 .place = place,
                                                 .arguments = arguments,
                                                 .excuses = stand_in_is_named,
                                                 .adapt = stand_in_adapt};
