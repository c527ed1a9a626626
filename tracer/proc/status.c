#include "tracer/proc/status.h"

#include <ctype.h>
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/file.h"

static bool read_proc(pid_t tid, const char *name, struct buffer *out)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", tid, name);
	if (file_read(path, 1 << 20, out) && out->size)
		return true;
	buffer_free(out);
	return false;
}

/* The text after a label, which starts with the newline before it; "" if there is none. */
static const char *field(const struct buffer *text, const char *label)
{
	const char *at = strstr(buffer_text(text), label);

	return at ? at + strlen(label) : "";
}

static uint64_t number(const struct buffer *text, const char *label)
{
	return strtoull(field(text, label), NULL, 10);
}

static uint64_t last_number(const struct buffer *text, const char *label, uint64_t otherwise)
{
	for (char *at = (char *)field(text, label); *at == '\t' && isdigit((unsigned char)at[1]);)
		otherwise = strtoull(at, &at, 10);
	return otherwise;
}

static uint64_t signals(const struct buffer *text, const char *label)
{
	return strtoull(field(text, label), NULL, 16);
}

bool status_read(pid_t tid, struct status *out)
{
	struct buffer text = {0};

	if (!read_proc(tid, "status", &text))
		return false;
	*out = (struct status){
	        .state = *field(&text, "\nState:\t"),
	        .pid = (pid_t)number(&text, "\nTgid:"),
	        .parent = (pid_t)number(&text, "\nPPid:"),
	        .tracer = (pid_t)number(&text, "\nTracerPid:"),
	        .own_tid = (pid_t)last_number(&text, "\nNSpid:", (uint64_t)tid),
	        .uid = (uid_t)number(&text, "\nUid:"),
	        .file_uid = (uid_t)last_number(&text, "\nUid:", 0),
	        .seccomp = (int)number(&text, "\nSeccomp:"),
	        .filters = (unsigned)number(&text, "\nSeccomp_filters:"),
	        .counts_filters = *field(&text, "\nSeccomp_filters:"),
	        .size_bytes = number(&text, "\nVmSize:") * 1024,
	        .data_bytes = number(&text, "\nVmData:") * 1024,
	        .locked_bytes = number(&text, "\nVmLck:") * 1024,
	        .pending = signals(&text, "\nSigPnd:") | signals(&text, "\nShdPnd:"),
	        .blocked = signals(&text, "\nSigBlk:"),
	        .ignored = signals(&text, "\nSigIgn:"),
	        .caught = signals(&text, "\nSigCgt:"),
	        .has_memory = *field(&text, "\nVmSize:"),
	        .has_shadow_stack = *field(&text, "\nx86_Thread_features:\tshstk"),
	};
	if (!out->counts_filters)
		out->filters = out->seccomp == SECCOMP_MODE_FILTER;
	buffer_free(&text);
	return true;
}

bool status_read_living(pid_t tid, struct status *out)
{
	return status_read(tid, out) && out->state != 'Z' && out->state != 'X';
}

/* The value on a line of the sched file, which has spaces and a colon after its label. */
static const char *sched_field(const struct buffer *text, const char *label)
{
	const char *at = field(text, label);

	return at + strspn(at, " :");
}

bool status_scheduling(pid_t tid, struct scheduling *out)
{
	struct buffer text = {0};
	char *fraction;

	if (!read_proc(tid, "sched", &text))
		return false;
	out->ran_ns = strtoull(sched_field(&text, "\nse.exec_start"), &fraction, 10) * NS_PER_MS;
	out->ran_ns += *fraction == '.' ? strtoull(fraction + 1, NULL, 10) : 0;
	out->switches = strtoull(sched_field(&text, "\nnr_voluntary_switches"), NULL, 10);
	buffer_free(&text);
	return out->ran_ns;
}

/* A number of the stat file, counted from 1 as in proc(5); or -1. */
static int stat_field(pid_t tid, unsigned number)
{
	struct buffer text = {0};
	const char *at = read_proc(tid, "stat", &text) ? strrchr(buffer_text(&text), ')') : NULL;

	for (unsigned passed = 2; at && passed < number; passed++)
		at = strchr(at + 1, ' ');
	int value = at ? (int)strtol(at, NULL, 10) : -1;

	buffer_free(&text);
	return value;
}

int status_processor(pid_t tid)
{
	return stat_field(tid, 39);
}

int status_of_zombie(pid_t pid)
{
	return stat_field(pid, 52);
}

int status_descriptor_flags(pid_t tid, int fd)
{
	struct buffer text = {0};
	char name[32];

	snprintf(name, sizeof(name), "fdinfo/%d", fd);
	int flags =
	        read_proc(tid, name, &text) ? (int)strtol(field(&text, "\nflags:"), NULL, 8) : 0;

	buffer_free(&text);
	return flags;
}

static void list_numbers(const char *path, pid_vec *out)
{
	DIR *folder = opendir(path);

	if (!folder)
		return;
	for (const struct dirent *entry; (entry = readdir(folder));)
		if (isdigit((unsigned char)entry->d_name[0]))
			vec_push(out, (pid_t)strtol(entry->d_name, NULL, 10));
	closedir(folder);
}

void status_threads(pid_t pid, pid_vec *out)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task", pid);
	list_numbers(path, out);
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
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd", tid);
	list_numbers(path, out);
}

/* Not every kernel has the `children` file, so this asks each process for its parent. */
void status_descendants(pid_t pid, pid_vec *out)
{
	pid_vec all = {0}, parents = {0};
	size_t next = out->count;

	list_numbers("/proc", &all);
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

uint64_t status_limit(pid_t pid, const char *name)
{
	struct buffer text = {0};
	char *end;

	if (!read_proc(pid, "limits", &text))
		return UINT64_MAX;
	const char *start = field(&text, name);
	uint64_t limit = strtoull(start, &end, 10);

	if (end == start)
		limit = UINT64_MAX;
	buffer_free(&text);
	return limit;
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
