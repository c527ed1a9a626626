#include "tracer/proc/process.h"

#include <limits.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/mem.h"
#include "tracer/proc/status.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

char *process_name(pid_t pid)
{
	char name[256];
	size_t length = proc_read(proc_path(pid, "comm"), name, sizeof(name));

	if (length)
		name[length - 1] = '\0'; /* the newline */
	return mem_strdup(name);
}

char *process_command_line(pid_t pid)
{
	struct buffer line = {0};

	proc_read_all(proc_path(pid, "cmdline"), &line);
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

static bool runs_program(pid_t pid, const char *name)
{
	static const char deleted[] = " (deleted)";
	char path[PATH_MAX] = "";
	ssize_t length = readlink(proc_path(pid, "exe").text, path, sizeof(path) - 1) -
	                 (ssize_t)strlen(deleted);

	if (length > 0 && strcmp(path + length, deleted) == 0)
		path[length] = '\0';
	return strcmp(basename(path), name) == 0 || strcmp(path, name) == 0;
}

static bool is_named(pid_t pid, const char *name)
{
	char *own = process_name(pid);
	struct buffer words = {0};

	proc_read_all(proc_path(pid, "cmdline"), &words);
	bool named = strcmp(own, name) == 0 || strcmp(basename(buffer_text(&words)), name) == 0 ||
	             runs_program(pid, name);

	free(own);
	buffer_free(&words);
	return named;
}

void process_find(const char *name, pid_vec *own, pid_vec *others)
{
	pid_vec all = {0};
	struct status status;

	proc_list_processes(&all);
	vec_foreach (pid, &all) {
		/* A zombie whose other threads still run is alive, and a kernel thread is not. */
		if (*pid == getpid() || !status_read(*pid, &status) ||
		    (!status.has_memory && status.threads == 1))
			continue;
		pid_vec *out = status.uids[ID_REAL] == getuid() ? own : others;

		if (out && (!name || is_named(*pid, name)))
			vec_push(out, *pid);
	}
	vec_free(&all);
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

bool process_is_sonde(pid_t pid)
{
	char *name = process_name(pid), *own = process_name(getpid());
	bool same = strcmp(name, own) == 0 || strcmp(name, "sonde") == 0;

	free(name);
	free(own);
	return same;
}
