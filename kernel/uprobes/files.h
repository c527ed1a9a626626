/* Finds the files that uprobes can go into, without stopping any process. A uprobe belongs to a
 * file, so it is also there for each process that loads that file later. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "base/dict.h"
#include "base/vec.h"
#include "tracer/proc/files.h"

struct image;

/* It stays open, so it can be probed after it has been deleted or its container has ended. */
struct uprobe_file {
	struct image *image;
	int fd;
	struct proc_path site_name; /* for a struct kernel_site */
	dev_t device;
	ino_t inode;
};

/* Set `wants` or leave it NULL, and zero the rest. It gets each file's path as its process knows
 * it. Each file is added once, and the caller may take files out of `found`. */
struct uprobe_search {
	bool (*wants)(const void *context, const char *path);
	const void *context;
	VEC(struct uprobe_file) found;
	struct dict seen;
};

/* Adds the code that a process has mapped. False if it has ended, or may not be looked at. */
bool uprobe_search_process(struct uprobe_search *search, pid_t pid);

/* These add the files that a command would load, one file, and the libraries beside libc. */
void uprobe_search_command(struct uprobe_search *search, const char *command);
void uprobe_search_path(struct uprobe_search *search, const char *path);
void uprobe_search_installed(struct uprobe_search *search);
void uprobe_search_free(struct uprobe_search *search);

void uprobe_file_close(struct uprobe_file *file);
