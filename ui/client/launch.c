#include "ui/client/launch.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/mem.h"
#include "tracer/proc/command_files.h"
#include "tracer/proc/permission.h"
#include "tracer/proc/process.h"

enum {
	STATUS_CANNOT_RUN = 126,
	STATUS_NOT_FOUND = 127,
	ORDER_EXEC = 0, /* any other order is the pid of a tracer to permit */
};

struct launch {
	char *const *argv;
	char *program; /* the file that the command names, or NULL */
	pid_t pid;
	int fd; /* takes orders to the child, and brings back an errno for each */
	bool released, ended;
	int status;
};

static bool send_number(int fd, int number)
{
	return send(fd, &number, sizeof(number), MSG_NOSIGNAL) == sizeof(number);
}

static bool receive_number(int fd, int *number)
{
	ssize_t got;

	do
		got = recv(fd, number, sizeof(*number), 0);
	while (got < 0 && errno == EINTR);
	return got == sizeof(*number);
}

static void __attribute__((noreturn)) run_child(char *const *argv, const int *streams, int fd)
{
	int order;

	for (int stream = 0; streams && stream <= STDERR_FILENO; stream++)
		if (streams[stream] >= 0)
			dup2(streams[stream], stream);
	while (receive_number(fd, &order)) {
		if (order == ORDER_EXEC) {
			execvp(argv[0], argv);
			send_number(fd, errno);
			break;
		}
		prctl(PR_SET_PTRACER, order, 0, 0, 0); /* fails only without Yama */
		send_number(fd, 0);
	}
	_exit(errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}

static bool is_32_bit(const char *path)
{
	unsigned char start[EI_NIDENT] = {0};
	int fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;

	if (fd < 0)
		return false;
	bool is_elf = pread(fd, start, sizeof(start), 0) == sizeof(start) &&
	              memcmp(start, ELFMAG, SELFMAG) == 0;

	close(fd);
	return is_elf && start[EI_CLASS] == ELFCLASS32;
}

struct launch *launch_prepare(char *const *argv, const int *streams, struct error *err)
{
	struct launch *launch = mem_zalloc(sizeof(*launch));
	int ends[2];

	*launch = (struct launch){.argv = argv, .program = command_find_program(argv[0]), .fd = -1};
	if (is_32_bit(launch->program)) {
		error_set(err, "%s is a 32-bit program; sonde traces only 64-bit ones", argv[0]);
		goto fail;
	}
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
		error_set_errno(err, errno, "cannot launch %s", argv[0]);
		goto fail;
	}
	launch->fd = ends[0];
	launch->pid = fork();
	if (launch->pid == 0) {
		close(ends[0]);
		run_child(argv, streams, ends[1]);
	}
	if (launch->pid < 0)
		error_set_errno(err, errno, "cannot launch %s", argv[0]);
	close(ends[1]);
	if (launch->pid > 0)
		return launch;
fail:
	launch_forget(launch);
	return NULL;
}

pid_t launch_pid(const struct launch *launch)
{
	return launch->pid;
}

char *const *launch_argv(const struct launch *launch)
{
	return launch->argv;
}

bool launch_permit(struct launch *launch, pid_t tracer, struct error *err)
{
	int code;

	return (send_number(launch->fd, tracer) && receive_number(launch->fd, &code)) ||
	       error_set(err, "%s was killed before it could start", launch->argv[0]);
}

bool launch_release(struct launch *launch, struct error *err)
{
	const char *name = launch->argv[0];
	int code;

	/* The child replies only if its exec fails. The socket closes if the exec succeeds, and
	 * also if the child dies, which the trace then reports. */
	if (!send_number(launch->fd, ORDER_EXEC) || !receive_number(launch->fd, &code)) {
		launch->released = true;
		return true;
	}
	error_set_errno(err, code, "cannot run %s", name);
	if (code == ENOENT && launch->program && access(launch->program, F_OK) == 0)
		error_append(err, "; the file is there, but its interpreter or loader is not");
	else if (code == ENOENT && !strchr(name, '/') && access(name, X_OK) == 0)
		error_append(err, "; it is not on the PATH, so write ./%s", name);
	else if (code == ENOENT)
		error_append(err, "; check its name%s", strchr(name, '/') ? "" : ", and the PATH");
	else if (code == EACCES)
		error_append(err, "; it must be a file that you may execute");
	err->code = code == ENOENT ? -STATUS_NOT_FOUND : -STATUS_CANNOT_RUN;
	return false;
}

bool launch_ended(struct launch *launch, int *status)
{
	int raw = 0;
	pid_t reaped = launch->ended ? 0 : waitpid(launch->pid, &raw, WNOHANG);

	if (reaped != 0) {
		launch->ended = true;
		launch->status = reaped < 0 ? EXIT_FAILURE : process_shell_status(raw);
	}
	*status = launch->status;
	return launch->ended;
}

bool launch_loses_privilege(const struct launch *launch)
{
	return geteuid() != 0 && launch->program && permission_is_privileged(launch->program);
}

void launch_free(struct launch *launch)
{
	if (launch && !launch->released && !launch->ended) {
		kill(launch->pid, SIGKILL);
		waitpid(launch->pid, NULL, 0);
	}
	launch_forget(launch);
}

void launch_forget(struct launch *launch)
{
	if (!launch)
		return;
	if (launch->fd >= 0)
		close(launch->fd);
	free(launch->program);
	free(launch);
}
