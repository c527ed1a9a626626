#include "tracer/proc/process.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/mem.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum {
	PROC_FILE_MAX = 1 << 20
};

static struct buffer read_proc(pid_t pid, const char *file)
{
	struct buffer text = {0};
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
	file_read(path, PROC_FILE_MAX, &text);
	return text;
}

char *process_name(pid_t pid)
{
	struct buffer name = read_proc(pid, "comm");

	if (name.size)
		name.data[--name.size] = '\0';
	return buffer_take(&name);
}

char *process_command_line(pid_t pid)
{
	struct buffer line = read_proc(pid, "cmdline");

	/* A server that sets its title pads it with NULs or spaces. */
	while (line.size && (line.data[line.size - 1] == '\0' || line.data[line.size - 1] == ' '))
		line.data[--line.size] = '\0';
	for (size_t i = 0; i < line.size; i++)
		if (line.data[i] == '\0')
			line.data[i] = ' ';
	if (line.size)
		return buffer_take(&line);
	buffer_free(&line);
	return process_name(pid);
}

/* A zombie whose other threads still run is alive, and a kernel thread is not. */
static bool is_alive(pid_t pid, bool *ours)
{
	struct buffer status = read_proc(pid, "status");
	const char *text = buffer_text(&status), *uid = strstr(text, "\nUid:\t");
	bool ended = !uid || (!strstr(text, "\nVmSize:") && strstr(text, "\nThreads:\t1\n"));

	*ours = uid && strtoul(uid + strlen("\nUid:\t"), NULL, 10) == getuid();
	buffer_free(&status);
	return !ended;
}

static bool runs_program(pid_t pid, const char *name)
{
	static const char deleted[] = " (deleted)";
	char link[64], path[PATH_MAX] = "";

	snprintf(link, sizeof(link), "/proc/%d/exe", pid);
	ssize_t length = readlink(link, path, sizeof(path) - 1) - (ssize_t)strlen(deleted);

	if (length > 0 && strcmp(path + length, deleted) == 0)
		path[length] = '\0';
	return strcmp(basename(path), name) == 0 || strcmp(path, name) == 0;
}

static bool is_named(pid_t pid, const char *name)
{
	char *own = process_name(pid);
	struct buffer words = read_proc(pid, "cmdline");
	bool named = strcmp(own, name) == 0 || strcmp(basename(buffer_text(&words)), name) == 0 ||
	             runs_program(pid, name);

	free(own);
	buffer_free(&words);
	return named;
}

void process_find(const char *name, pid_vec *own, pid_vec *others)
{
	DIR *entries = opendir("/proc");

	if (!entries)
		return;
	for (const struct dirent *entry; (entry = readdir(entries));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		bool ours;

		if (pid <= 0 || pid == getpid() || !is_alive(pid, &ours))
			continue;
		pid_vec *out = ours ? own : others;

		if (out && (!name || is_named(pid, name)))
			vec_push(out, pid);
	}
	closedir(entries);
}

int process_shell_status(int wait_status)
{
	return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

void process_exit(int status)
{
#ifdef __SANITIZE_ADDRESS__
	__lsan_do_leak_check();
#endif
	_exit(status);
}
