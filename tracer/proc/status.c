#include "tracer/proc/status.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/buffer.h"

enum {
	USUAL_STATUS_BYTES = 8192, /* only a long list of groups makes the file longer */
	LIMITS_BYTES = 4096,
};

static pid_t innermost_tid(const char *text, pid_t tid)
{
	for (char *at = (char *)proc_field(text, "NSpid:"); isdigit((unsigned char)*at);
	     at += *at == '\t')
		tid = (pid_t)strtol(at, &at, 10);
	return tid;
}

static void parse_ids(const char *text, const char *label, unsigned ids[ID_KINDS])
{
	char *at = (char *)proc_field(text, label);

	for (size_t i = 0; i < ID_KINDS; i++)
		ids[i] = (unsigned)strtoul(at, &at, 10);
}

static uint64_t signals(const char *text, const char *label)
{
	return strtoull(proc_field(text, label), NULL, 16);
}

static void parse(const char *text, pid_t tid, struct status *out)
{
	*out = (struct status){
	        .state = *proc_field(text, "State:"),
	        .pid = (pid_t)proc_number(text, "Tgid:"),
	        .parent = (pid_t)proc_number(text, "PPid:"),
	        .tracer = (pid_t)proc_number(text, "TracerPid:"),
	        .own_tid = innermost_tid(text, tid),
	        .threads = (unsigned)proc_number(text, "Threads:"),
	        .seccomp = (int)proc_number(text, "Seccomp:"),
	        .filters = (unsigned)proc_number(text, "Seccomp_filters:"),
	        .counts_filters = *proc_field(text, "Seccomp_filters:"),
	        .size_bytes = proc_number(text, "VmSize:") * 1024,
	        .data_bytes = proc_number(text, "VmData:") * 1024,
	        .locked_bytes = proc_number(text, "VmLck:") * 1024,
	        .pending = signals(text, "SigPnd:") | signals(text, "ShdPnd:"),
	        .blocked = signals(text, "SigBlk:"),
	        .ignored = signals(text, "SigIgn:"),
	        .caught = signals(text, "SigCgt:"),
	        .has_memory = *proc_field(text, "VmSize:"),
	        .has_shadow_stack = *proc_field(text, SHADOW_STACK_STATUS),
	};
	parse_ids(text, "Uid:", out->uids);
	parse_ids(text, "Gid:", out->gids);
	if (!out->counts_filters)
		out->filters = out->seccomp == SECCOMP_MODE_FILTER;
}

bool status_read(pid_t tid, struct status *out)
{
	struct proc_path path = proc_path(tid, "status");
	struct buffer whole = {0};
	char start[USUAL_STATUS_BYTES];
	size_t length = proc_read(path, start, sizeof(start));
	bool fits = length < sizeof(start) - 1;
	bool ok = fits ? length > 0 : proc_read_all(path, &whole);

	if (ok)
		parse(fits ? start : buffer_text(&whole), tid, out);
	buffer_free(&whole);
	return ok;
}

bool status_read_living(pid_t tid, struct status *out)
{
	return status_read(tid, out) && out->state != 'Z' && out->state != 'X';
}

int status_of_zombie(pid_t pid)
{
	int64_t fields[STAT_FIELDS];

	return proc_stat(pid, fields) ? (int)fields[STAT_WAIT_STATUS] : -1;
}

void status_threads(pid_t pid, pid_vec *out)
{
	proc_list(proc_path(pid, "task"), out);
}

static bool has_memory(pid_t tid)
{
	struct status status;

	return status_read(tid, &status) && status.has_memory;
}

pid_t status_live_thread(pid_t pid)
{
	pid_vec threads = {0};
	pid_t live = pid;

	if (!has_memory(pid))
		status_threads(pid, &threads);
	vec_foreach (tid, &threads)
		if (live == pid && has_memory(*tid))
			live = *tid;
	vec_free(&threads);
	return live;
}

void status_descriptors(pid_t tid, pid_vec *out)
{
	proc_list(proc_path(tid, "fd"), out);
}

/* Not every kernel has the `children` file, so this asks each process for its parent. */
void status_descendants(pid_t pid, pid_vec *out)
{
	pid_vec all = {0}, parents = {0};
	size_t next = out->count;

	proc_list_processes(&all);
	vec_foreach (other, &all) {
		struct status status = {0};

		status_read(*other, &status);
		vec_push(&parents, status.parent);
	}
	for (;; pid = out->items[next++]) {
		for (size_t i = 0; i < parents.count; i++) {
			if (parents.items[i] != pid)
				continue;
			vec_push(out, all.items[i]);
			parents.items[i] = 0;
		}
		if (next == out->count)
			break;
	}
	vec_free(&all);
	vec_free(&parents);
}

/* The file is much slower, but needs no permission. */
uint64_t status_limit(pid_t pid, int resource)
{
	const char *name = resource == RLIMIT_AS     ? "Max address space"
	                   : resource == RLIMIT_DATA ? "Max data size"
	                                             : "Max stack size";
	char text[LIMITS_BYTES];
	struct rlimit limit;

	if (!prlimit(pid, resource, NULL, &limit))
		return limit.rlim_cur;
	proc_read(proc_path(pid, "limits"), text, sizeof(text));
	return isdigit((unsigned char)*proc_field(text, name)) ? proc_number(text, name)
	                                                       : UINT64_MAX;
}

void status_close_descriptors(int kept)
{
	pid_vec fds = {0};

	status_descriptors(getpid(), &fds);
	vec_foreach (fd, &fds)
		if (*fd > STDERR_FILENO && *fd != kept)
			close(*fd);
	vec_free(&fds);
}
