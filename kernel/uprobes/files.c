#include "kernel/uprobes/files.h"

#include <dirent.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <inttypes.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/mem.h"
#include "symbols/image.h"
#include "symbols/object_name.h"
#include "tracer/proc/maps.h"
#include "tracer/proc/status.h"

enum {
	LIST_SIZE_MAX = 1 << 20,
	SCRIPT_LINE_MAX = 256,
};

void uprobe_file_close(struct uprobe_file *file)
{
	image_close(file->image);
	close(file->fd);
}

void uprobe_search_free(struct uprobe_search *search)
{
	vec_foreach (file, &search->found)
		uprobe_file_close(file);
	vec_free(&search->found);
	dict_free(&search->seen);
}

/* The numbers of a file in a mapping and from fstat may differ, so the tag says which these are. */
static struct dict_entry *sighting(struct uprobe_search *search, uint64_t device, uint64_t inode,
                                   bool is_of_mapping)
{
	const uint64_t numbers[] = {device, inode};

	return dict_add(&search->seen, (struct dict_key){numbers, sizeof(numbers), is_of_mapping});
}

static bool is_wanted(const struct uprobe_search *search, const char *path)
{
	return !search->wants || search->wants(search->context, path);
}

/* Takes over the descriptor. */
static void add_file(struct uprobe_search *search, int fd, const char *path, const char *root,
                     bool is_program)
{
	struct stat facts;
	struct dict_entry *seen = fstat(fd, &facts) == 0 && S_ISREG(facts.st_mode)
	                                  ? sighting(search, facts.st_dev, facts.st_ino, false)
	                                  : NULL;
	int copy = seen && !seen->value ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
	struct image *image = copy >= 0 ? image_open_fd(copy, path, root, NULL) : NULL;

	if (seen)
		seen->value = search;
	if (image)
		vec_push(&search->found,
		         (struct uprobe_file){image, fd, proc_descriptor_path(getpid(), fd),
		                              facts.st_dev, facts.st_ino, is_program});
	else
		close(fd);
}

/* Opening a device may do something, so nothing is opened until it is known to be a plain file. */
static int open_plain_file(const char *path)
{
	int place = open(path, O_PATH | O_CLOEXEC), fd = -1;
	struct stat facts;

	if (place < 0)
		return -1;
	if (fstat(place, &facts) == 0 && S_ISREG(facts.st_mode))
		fd = proc_open(proc_descriptor_path(getpid(), place), O_RDONLY);
	close(place);
	return fd;
}

/* The first way needs more privilege, and also leads to a file that has been replaced. */
static int open_mapped(pid_t tid, const struct mapping *mapping)
{
	char *exact = mem_printf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, tid, mapping->start,
	                         mapping->end);
	char *named = mem_printf("/proc/%d/root%s", tid, mapping->path);
	int fd = open_plain_file(exact);

	if (fd < 0 && !mapping->deleted)
		fd = open_plain_file(named);
	free(exact);
	free(named);
	return fd;
}

bool uprobe_search_process(struct uprobe_search *search, pid_t pid)
{
	pid_t tid = status_live_thread(pid);
	char program[PATH_MAX] = "";
	struct maps maps = {0};
	bool is_read = maps_read(tid, &maps, NULL) && maps.list.count &&
	               readlink(proc_path(tid, "exe").text, program, sizeof(program) - 1) > 0;

	vec_foreach (mapping, &maps.list) {
		if (!mapping->executable || !mapping->inode || mapping->shared)
			continue;
		struct dict_entry *seen = sighting(search, mapping->device, mapping->inode, true);

		if (seen->value)
			continue;
		seen->value = search;
		if (!is_wanted(search, mapping->path))
			continue;
		int fd = open_mapped(tid, mapping);

		if (fd < 0) {
			seen->value = NULL;
			is_read = false;
			continue;
		}
		add_file(search, fd, mapping->path, proc_path(tid, "root").text,
		         strcmp(program, mapping->path) == 0);
	}
	maps_free(&maps);
	return is_read;
}

static void add_path(struct uprobe_search *search, const char *path, bool is_program)
{
	char *real = realpath(path, NULL);

	if (real && is_program)
		object_name_add(real, basename(path));
	int fd = real && is_wanted(search, real) ? open_plain_file(real) : -1;

	if (fd >= 0)
		add_file(search, fd, real, "", is_program);
	free(real);
}

void uprobe_search_path(struct uprobe_search *search, const char *path)
{
	add_path(search, path, false);
}

void uprobe_search_installed(struct uprobe_search *search)
{
	Dl_info libc;

	if (!dladdr(gnu_get_libc_version(), &libc) || !strchr(libc.dli_fname, '/'))
		return;
	char *name =
	        mem_strndup(libc.dli_fname, (size_t)(basename(libc.dli_fname) - libc.dli_fname));
	DIR *folder = opendir(name);

	for (struct dirent *entry; folder && (entry = readdir(folder));) {
		char *path = mem_printf("%s%s", name, entry->d_name);

		if (entry->d_type != DT_LNK && strstr(entry->d_name, ".so") &&
		    is_wanted(search, path))
			add_path(search, path, false);
		free(path);
	}
	if (folder)
		closedir(folder);
	free(name);
}

/* ---- A command that has yet to run ---- */

char *uprobe_find_command(const char *command)
{
	if (strchr(command, '/'))
		return mem_strdup(command);
	for (const char *folder = getenv("PATH") ?: "/usr/bin:/bin"; folder;
	     folder = strchr(folder, ':') ? strchr(folder, ':') + 1 : NULL) {
		int length = (int)strcspn(folder, ":");
		char *path = mem_printf("%.*s/%s", length ?: 1, length ? folder : ".", command);
		struct stat facts;

		if (stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && access(path, X_OK) == 0)
			return path;
		free(path);
	}
	return NULL;
}

/* A script's first line is "#!PROGRAM", or "#!/usr/bin/env PROGRAM". */
static char *find_interpreter(int fd)
{
	char line[SCRIPT_LINE_MAX] = "", *rest = NULL;

	if (pread(fd, line, sizeof(line) - 1, 0) < 2 || strncmp(line, "#!", 2) != 0)
		return NULL;
	*strchrnul(line, '\n') = '\0';
	const char *word = strtok_r(line + 2, " \t", &rest);

	if (word && strcmp(basename(word), "env") == 0)
		while ((word = strtok_r(NULL, " \t", &rest)) && (*word == '-' || strchr(word, '=')))
			continue;
	return word ? uprobe_find_command(word) : NULL;
}

static bool find_loader(int fd, char loader[PATH_MAX])
{
	Elf64_Ehdr header;
	Elf64_Phdr segment;

	if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
		return false;
	for (size_t i = 0; i < header.e_phnum; i++)
		if (pread(fd, &segment, sizeof(segment),
		          (off_t)(header.e_phoff + i * sizeof(segment))) == sizeof(segment) &&
		    segment.p_type == PT_INTERP && segment.p_filesz < PATH_MAX)
			return pread(fd, loader, segment.p_filesz, (off_t)segment.p_offset) > 0;
	return false;
}

/* The loader maps the libraries and prints their paths, and runs no code of theirs. */
static void ask_loader(const char *loader, const char *program, struct buffer *out)
{
	char *real = realpath(program, NULL); /* which is what $ORIGIN goes by */
	char *const words[] = {(char *)loader, "--list", real, NULL};
	posix_spawn_file_actions_t actions;
	int ends[2];
	pid_t child;

	if (real && pipe2(ends, O_CLOEXEC) == 0) {
		posix_spawn_file_actions_init(&actions);
		posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
		posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
		bool has_started = posix_spawn(&child, loader, &actions, NULL, words, environ) == 0;

		close(ends[1]);
		file_read_fd(ends[0], LIST_SIZE_MAX, out);
		close(ends[0]);
		if (has_started)
			waitpid(child, NULL, 0);
		posix_spawn_file_actions_destroy(&actions);
	}
	free(real);
}

/* Each line is "NAME => PATH (ADDRESS)" or "PATH (ADDRESS)". */
static void add_libraries(struct uprobe_search *search, const char *loader, const char *program)
{
	struct buffer list = {0};

	ask_loader(loader, program, &list);
	for (char *rest = list.data, *line; (line = strsep(&rest, "\n"));) {
		char *arrow = strstr(line, " => "), *end = strrchr(line, '(');
		char *path = arrow ? arrow + strlen(" => ") : line + strspn(line, "\t ");

		if (!end || end <= path || !strchr(path, '/'))
			continue;
		end[-1] = '\0';
		add_path(search, path, false);
	}
	buffer_free(&list);
}

void uprobe_search_command(struct uprobe_search *search, const char *command)
{
	char *program = uprobe_find_command(command), loader[PATH_MAX] = "";
	int fd = program ? open_plain_file(program) : -1;
	char *interpreter = fd >= 0 ? find_interpreter(fd) : NULL;

	if (interpreter) {
		free(program);
		close(fd);
		program = interpreter;
		fd = open_plain_file(program);
	}
	if (fd >= 0) {
		add_path(search, program, true);
		if (find_loader(fd, loader))
			add_libraries(search, loader, program);
		close(fd);
	}
	free(program);
}
