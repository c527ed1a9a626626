#include "tracer/proc/command_files.h"

#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/strings.h"
#include "symbols/image.h"
#include "symbols/object_name.h"

#define INTERPRETER_LIMIT 4
#define LISTING_LIMIT (1 << 20)

char *command_find_program(const char *name)
{
	const char *folders = getenv("PATH");
	struct stat file;

	if (strchr(name, '/'))
		return mem_strdup(name);
	for (const char *at = folders ? folders : "/bin:/usr/bin";; at++) {
		int length = (int)strcspn(at, ":");
		char *path = mem_printf("%.*s%s%s", length, at, length ? "/" : "", name);

		if (stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0)
			return path;
		free(path);
		at += length;
		if (!*at)
			return NULL;
	}
}

/* The file that the kernel runs for `path`: for a script, its interpreter. Takes over path. */
static char *follow_interpreters(char *path)
{
	for (int i = 0; path && i < INTERPRETER_LIMIT; i++) {
		char start[256] = "", *rest;
		int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
		bool is_script = fd >= 0 && read(fd, start, sizeof(start) - 1) > 2 &&
		                 starts_with(start, "#!");

		if (fd >= 0)
			close(fd);
		start[strcspn(start, "\n")] = '\0';
		const char *word = is_script ? strtok_r(start + 2, " \t", &rest) : NULL;

		if (!word)
			break;
		if (strcmp(basename(word), "env") == 0)
			word = strtok_r(NULL, " \t", &rest);
		free(path);
		path = word ? command_find_program(word) : NULL;
	}
	return path;
}

/* The dynamic loader says which libraries it would load, and runs none of their code. */
static void ask_loader(const char *loader, const char *program, struct buffer *out)
{
	const char *const argv[] = {loader, "--list", program, NULL};
	posix_spawn_file_actions_t actions;
	int ends[2];
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC))
		return;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	int code = posix_spawn(&pid, loader, &actions, NULL, (char *const *)argv, environ);

	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	file_read_fd(ends[0], LISTING_LIMIT, out);
	close(ends[0]);
	if (!code)
		waitpid(pid, NULL, 0);
}

/* Only the system's loader is run, so that listing a program's probes runs none of its code. */
static bool find_loader(struct image *program, char loader[PATH_MAX])
{
	char named[PATH_MAX] = "";
	uint64_t addr, size;

	return image_section(program, ".interp", &addr, &size) && size < sizeof(named) &&
	       image_read(program, addr, named, size) && realpath(named, loader) &&
	       (starts_with(loader, "/lib") || starts_with(loader, "/usr/lib")) &&
	       starts_with(basename(named), "ld-");
}

path_vec command_files(const char *name)
{
	char *path = follow_interpreters(command_find_program(name));
	char *real = path ? realpath(path, NULL) : NULL, loader[PATH_MAX], *rest;
	struct image *program = real ? image_open(real, NULL) : NULL;
	struct buffer listing = {0};
	path_vec files = {0};

	if (program) {
		object_name_add(real, basename(path));
		vec_push(&files, mem_strdup(real));
	}
	if (program && find_loader(program, loader))
		ask_loader(loader, real, &listing);
	for (char *line = listing.size ? strtok_r(listing.data, "\n", &rest) : NULL; line;
	     line = strtok_r(NULL, "\n", &rest)) {
		char *arrow = strstr(line, " => "), *address = strstr(line, " (0x");

		if (!address)
			continue;
		*address = '\0';
		const char *library = arrow ? arrow + 4 : line + strspn(line, "\t ");

		if (strchr(library, '/'))
			vec_push(&files, mem_strdup(library));
	}
	buffer_free(&listing);
	image_close(program);
	free(real);
	free(path);
	return files;
}
