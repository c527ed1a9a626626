#include "kernel/uprobes/files.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "symbols/image.h"
#include "tracer/proc/command_files.h"
#include "tracer/proc/maps.h"
#include "tracer/proc/status.h"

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
static void add_file(struct uprobe_search *search, int fd, const char *path, const char *root)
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
		                              facts.st_dev, facts.st_ino});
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
	struct maps maps = {0};
	bool is_read = maps_read(tid, &maps, NULL) && maps.list.count;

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
		add_file(search, fd, mapping->path, proc_path(tid, "root").text);
	}
	maps_free(&maps);
	return is_read;
}

void uprobe_search_path(struct uprobe_search *search, const char *path)
{
	char *real = realpath(path, NULL);
	int fd = real && is_wanted(search, real) ? open_plain_file(real) : -1;

	if (fd >= 0)
		add_file(search, fd, real, "");
	free(real);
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
			uprobe_search_path(search, path);
		free(path);
	}
	if (folder)
		closedir(folder);
	free(name);
}

void uprobe_search_command(struct uprobe_search *search, const char *command)
{
	path_vec files = command_files(command);

	vec_foreach (path, &files)
		uprobe_search_path(search, *path);
	vec_free_with_items(&files);
}
