#include "ui/client/options.h"

#include <limits.h>
#include <string.h>

#include "base/error.h"
#include "base/mem.h"
#include "tracer/proc/permission.h"

static const char pid_separators[] = ", \t\r\n";

bool options_given(const struct options *options, const char *name)
{
	vec_foreach (given, &options->given)
		if (strcmp(*given, name) == 0)
			return true;
	return false;
}

static void add_pid(pid_vec *pids, pid_t pid)
{
	vec_foreach (known, pids)
		if (*known == pid)
			return;
	vec_push(pids, pid);
}

bool options_parse_pids(const char *text, pid_vec *pids, struct error *err)
{
	const char *at = text + strspn(text, pid_separators);

	if (!*at)
		return error_set(err, "no pid is given; did pidof or pgrep find nothing?");
	while (*at) {
		size_t length = strcspn(at, pid_separators);
		if (strspn(at, "0123456789") != length)
			return error_set(err,
			                 "'%.*s' is not a pid; did pidof or pgrep find nothing? "
			                 "To find a process by name, use --name",
			                 (int)length, at);
		long pid = strtol(at, NULL, 10);
		if (pid < 1 || pid > INT_MAX)
			return error_set(err, "%.*s is out of range for a pid", (int)length, at);
		add_pid(pids, (pid_t)pid);
		at += length;
		at += strspn(at, pid_separators);
	}
	return true;
}

size_t options_find_named(const char *name, pid_vec *pids)
{
	pid_vec others = {0};

	process_find(name, pids, permission_is_capable() ? pids : &others);
	free(others.items);
	return others.count;
}

static char *explain_others(const char *name, size_t count)
{
	return mem_printf("%zu process%s named '%s' run%s as another user; run sonde with sudo, or "
	                  "give it CAP_SYS_PTRACE, to trace %s",
	                  count, count == 1 ? "" : "es", name, count == 1 ? "s" : "",
	                  count == 1 ? "it" : "them");
}

char *options_left_out(const struct options *options)
{
	vec_foreach (name, &options->names) {
		pid_vec found = {0};
		size_t others = permission_is_capable() ? 0 : options_find_named(*name, &found);

		vec_free(&found);
		if (others)
			return explain_others(*name, others);
	}
	return NULL;
}

bool options_find_targets(const struct options *options, pid_vec *pids, struct error *err)
{
	vec_foreach (pid, &options->pids)
		add_pid(pids, *pid);
	vec_foreach (name, &options->names) {
		pid_vec found = {0};
		size_t others = options_find_named(*name, &found);

		if (!found.count && others) {
			char *text = explain_others(*name, others);

			error_set(err, "%s", text);
			free(text);
			return false;
		}
		if (!found.count)
			return error_set(
			        err,
			        "no process is named '%s'; give the name that ps shows, or a "
			        "pid with -p",
			        *name);
		vec_foreach (pid, &found)
			add_pid(pids, *pid);
		vec_free(&found);
	}
	return true;
}
