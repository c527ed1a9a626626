#include "ui/cli/dtrace_output.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "ui/client/say.h"

static int open_to_append(const char *path)
{
	return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666);
}

bool dtrace_output_open(struct dtrace_output *output, const char *path, struct error *err)
{
	int fd = path ? open_to_append(path) : STDOUT_FILENO;

	*output = (struct dtrace_output){fd, fd, 0};
	return fd >= 0 || error_set_errno(err, errno, "cannot write to %s", path);
}

static void reopen(struct dtrace_output *output, const char *path)
{
	int fd = *path ? open_to_append(path) : output->first;

	if (fd < 0) {
		say("error in freopen(): cannot write to %s: %s", path, strerror(errno));
		return;
	}
	if (output->current != output->first)
		close(output->current);
	output->current = fd;
}

static void run_command(const struct dtrace_output *output, const char *words, size_t size)
{
	VEC(const char *) argv = {0};
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;
	pid_t pid;

	vec_push(&argv, "sh");
	vec_push(&argv, "-c");
	vec_push(&argv, words);
	vec_push(&argv, "sh");
	for (const char *word = words + strlen(words) + 1; word < words + size;
	     word += strlen(word) + 1)
		vec_push(&argv, word);
	vec_push(&argv, NULL);
	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output->current, STDOUT_FILENO);
	int code = posix_spawn(&pid, "/bin/sh", &actions, &attributes, (char *const *)argv.items,
	                       environ);

	if (code)
		say("error in system(): cannot run /bin/sh: %s", strerror(code));
	while (!code && waitpid(pid, NULL, 0) < 0 && errno == EINTR)
		continue;
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	vec_free(&argv);
}

void dtrace_output_deliver(void *context, enum delivery kind, const char *bytes, size_t size)
{
	struct dtrace_output *output = context;

	if (kind == DELIVER_OUTPUT) {
		if (!output->failure && !file_write_all(output->current, bytes, size))
			output->failure = errno;
	} else if (kind == DELIVER_NOTICE) {
		say("%s", bytes);
	} else if (kind == DELIVER_COMMAND) {
		run_command(output, bytes, size);
	} else if (kind == DELIVER_REOPEN) {
		reopen(output, bytes);
	} else if (ftruncate(output->current, 0) == 0) {
		lseek(output->current, 0, SEEK_SET);
	}
}

int dtrace_output_close(struct dtrace_output *output, int status)
{
	reopen(output, "");
	if (output->first != STDOUT_FILENO && close(output->first) && !output->failure)
		output->failure = errno;
	if (!output->failure || output->failure == EPIPE)
		return status;
	say("cannot write the output: %s", strerror(output->failure));
	return EXIT_FAILURE;
}
