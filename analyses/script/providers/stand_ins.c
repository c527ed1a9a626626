#include "analyses/script/providers/stand_ins.h"

#include <fnmatch.h>
#include <seccomp.h>
#include <string.h>

#include "analyses/script/provider.h"
#include "base/buffer.h"
#include "base/macros.h"

/* The numbers are AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH and CLONE_THREAD. A new task returns too. */
#define STAT_IS(flags)                                                                             \
	"(__argument(3) & 0x1100) == " flags, "(__call_argument[3] & 0x1100) == " flags
#define FORKS(entry_flags, return_flags)                                                           \
	"!(" entry_flags " & 0x10000)",                                                            \
	        "(__argument(0) ? !(" return_flags " & 0x10000) : __is_first_thread)"

enum {
	MOVED_MAX = 3
};

static const struct stand_in {
	const char *name, *call;
	const char *at_entry, *at_return; /* conditions in D */
	int places[MOVED_MAX];            /* of the first arguments, among the call's */
} stand_ins[] = {
        {"open64", "openat", "1", "1", {1, 2, 3}},
        {"stat64", "newfstatat", STAT_IS("0"), {1, 2, 2}},
        {"lstat64", "newfstatat", STAT_IS("0x100"), {1, 2, 2}},
        {"fstat64",
         "newfstatat",
         "(__argument(3) & 0x1000)",
         "(__call_argument[3] & 0x1000)",
         {0, 2, 2}},
        {"forksys", "clone", FORKS("__argument(0)", "__call_argument[0]"), {0, 1, 2}},
        {"forksys",
         "clone3",
         FORKS("*(uint32_t *)__argument(0)", "*(uint32_t *)__call_argument[0]"),
         {0, 1, 2}},
};

/* No C library makes these, but scripts list them beside the others. */
static const char *const unused_names[] = {"xstat", "lxstat", "fxstat", "fork1", "forkall"};

static bool matches(const char *glob, const char *name)
{
	return !*glob || fnmatch(glob, name, 0) == 0;
}

/* Solaris has had several calls that fork, so scripts ask for them with a glob. */
static bool names(const struct script_description *description, const char *name)
{
	const char *function = description->parts[VM_FUNCTION];

	return !description->id && strcmp(description->parts[VM_PROVIDER], "syscall") == 0 &&
	       (strstr(function, "fork") ? matches(function, name) : strcmp(function, name) == 0);
}

static bool has_call(const struct script_description *description, const char *call)
{
	return !description->id && matches(description->parts[VM_PROVIDER], "syscall") &&
	       matches(description->parts[VM_MODULE], "vmlinux") &&
	       matches(description->parts[VM_FUNCTION], call);
}

static bool script_names_call(const struct script *script, const char *call)
{
	vec_foreach (clause, &script->clauses)
		for (const struct script_description *each = clause->descriptions; each;
		     each = each->next)
			if (*each->parts[VM_FUNCTION] && has_call(each, call))
				return true;
	return false;
}

static bool applies(const struct script *script, const struct script_description *description,
                    const struct stand_in *stand_in)
{
	return names(description, stand_in->name) && !script_names_call(script, stand_in->call);
}

bool stand_in_is_for(const struct script *script, const struct script_description *description,
                     const char *call)
{
	for (size_t i = 0; i < ARRAY_SIZE(stand_ins); i++)
		if (strcmp(call, stand_ins[i].call) == 0 &&
		    applies(script, description, &stand_ins[i]))
			return true;
	return false;
}

bool stand_in_is_named(const struct script_description *description)
{
	bool is_named = false;

	for (size_t i = 0; i < ARRAY_SIZE(stand_ins); i++)
		is_named |= names(description, stand_ins[i].name);
	for (size_t i = 0; i < ARRAY_SIZE(unused_names); i++)
		is_named |= names(description, unused_names[i]);
	return is_named && (matches(description->parts[VM_NAME], "entry") ||
	                    matches(description->parts[VM_NAME], "return"));
}

/* Whether the clause can have the call's probe only by way of other names, of which this is one. */
static bool is_in_clause(const struct script_clause *clause, const struct stand_in *stand_in,
                         bool returns)
{
	bool is_named = false;

	for (const struct script_description *each = clause->descriptions; each; each = each->next)
		is_named |= names(each, stand_in->name) &&
		            matches(each->parts[VM_NAME], returns ? "return" : "entry");
	for (const struct script_description *each = clause->descriptions; each && is_named;
	     each = each->next)
		is_named = !has_call(each, stand_in->call) ||
		           !matches(each->parts[VM_NAME], returns ? "return" : "entry");
	return is_named;
}

void stand_in_adapt(const struct script_clause *clause, int argument, struct buffer *out)
{
	struct buffer others = {0};

	for (size_t i = 0; i < 2 * ARRAY_SIZE(stand_ins) && argument < MOVED_MAX; i++) {
		const struct stand_in *each = &stand_ins[i / 2];
		bool returns = i % 2;

		if ((returns && argument >= 0) || !is_in_clause(clause, each, returns))
			continue;
		uint32_t id = syscall_probe_id(seccomp_syscall_resolve_name(each->call), returns);

		buffer_printf(out, "id == %u && %s ? ", id,
		              returns ? each->at_return : each->at_entry);
		if (argument < 0)
			buffer_printf(out, "1 : ");
		else
			buffer_printf(out, "__argument(%d) : ", each->places[argument]);
		buffer_printf(&others, "id != %u && ", id);
	}
	if (out->size && argument < 0)
		buffer_printf(out, "%s1", buffer_text(&others));
	else if (out->size)
		buffer_printf(out, "__argument(%d)", argument);
	buffer_free(&others);
}
