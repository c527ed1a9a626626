#include "daemon/kept_reports.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "daemon/channel.h"
#include "daemon/rendezvous.h"
#include "report/report_json.h"

struct file_name {
	char text[64];
};

static struct file_name spell(struct kept_name name, const char *suffix)
{
	struct file_name file;

	snprintf(file.text, sizeof(file.text), "%d-%" PRIu64 ".%s", name.pid, name.start_unix_ns,
	         suffix);
	return file;
}

struct kept_name kept_name_of(const struct report_run *run)
{
	return (struct kept_name){run->pids.count ? run->pids.items[0] : SYSTEM_TRACE_PID,
	                          run->start_unix_ns};
}

struct kept_name kept_name_in(const json_t *status)
{
	return (struct kept_name){
	        (int)json_integer_value(json_object_get(status, "pid")) ?: SYSTEM_TRACE_PID,
	        (uint64_t)json_integer_value(json_object_get(status, "start_unix_ns"))};
}

bool kept_write(const struct report *report, struct error *err)
{
	struct file_name draft = spell(kept_name_of(&report->run), "new"),
	                 file = spell(kept_name_of(&report->run), "json");
	struct buffer text = {0};
	int folder = rendezvous_open_folder(true, err);

	if (folder < 0)
		return false;
	report_to_json(report, &text);
	int fd = openat(folder, draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	bool ok = fd >= 0 && file_write_all(fd, text.data, text.size) &&
	          renameat(folder, draft.text, folder, file.text) == 0;

	if (!ok) {
		error_set_errno(err, errno, "cannot keep a copy of the report beside the socket");
		unlinkat(folder, draft.text, 0);
	}
	if (fd >= 0)
		close(fd);
	close(folder);
	buffer_free(&text);
	return ok;
}

static int compare_starts(const void *a, const void *b)
{
	return COMPARE(((const struct kept_name *)b)->start_unix_ns,
	               ((const struct kept_name *)a)->start_unix_ns);
}

void kept_list(kept_name_vec *names)
{
	struct error err;
	int folder = rendezvous_open_folder(false, &err);
	DIR *entries = folder < 0 ? NULL : fdopendir(folder);

	if (!entries) {
		if (folder >= 0)
			close(folder);
		return;
	}
	for (const struct dirent *entry; (entry = readdir(entries));) {
		char *end;
		struct kept_name name = {.pid = (int)strtol(entry->d_name, &end, 10)};

		name.start_unix_ns = *end ? strtoull(end + 1, NULL, 10) : 0;
		if (strcmp(spell(name, "json").text, entry->d_name) == 0)
			vec_push(names, name);
	}
	closedir(entries);
	vec_sort(names, compare_starts);
}

bool kept_read(struct kept_name name, struct report *report)
{
	struct buffer text = {0};
	struct error err;
	int folder = rendezvous_open_folder(false, &err);

	if (folder < 0)
		return false;
	int fd = openat(folder, spell(name, "json").text, O_RDONLY | O_CLOEXEC);
	bool ok = fd >= 0 && file_read_fd(fd, CHANNEL_REPLY_MAX, &text) &&
	          report_from_json(buffer_text(&text), text.size, report, &err);

	if (fd >= 0)
		close(fd);
	close(folder);
	buffer_free(&text);
	return ok;
}

bool kept_find(int pid, const struct report_kind *kind, struct report *report)
{
	kept_name_vec names = {0};
	bool found = false;

	kept_list(&names);
	for (size_t i = 0; !found && i < names.count; i++) {
		if (!kept_read(names.items[i], report))
			continue;
		found = names.items[i].pid == pid;
		vec_foreach (target, &report->run.pids)
			found |= *target == pid;
		found &= report->kind == kind;
		if (!found)
			report_free(report);
	}
	vec_free(&names);
	return found;
}

void kept_remove(struct kept_name name)
{
	struct error err;
	int folder = rendezvous_open_folder(false, &err);

	if (folder < 0)
		return;
	unlinkat(folder, spell(name, "json").text, 0);
	unlinkat(folder, spell(name, "new").text, 0);
	close(folder);
}
