#include "analyses/profile/roots.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/mem.h"
#include "report/kinds/profile_lines.h"
#include "tracer/proc/files.h"

enum {
	ROOTS_MOST = 16
};

struct root {
	int fd;
	dev_t device;
	ino_t inode, mounts;
};

struct roots {
	pthread_mutex_t lock;
	struct root all[ROOTS_MOST]; /* the first is sonde's own */
	size_t count;
};

static bool is_known(const struct roots *roots, const struct root *root)
{
	for (const struct root *old = roots->all; old < roots->all + roots->count; old++)
		if (old->device == root->device && old->inode == root->inode &&
		    old->mounts == root->mounts)
			return true;
	return false;
}

static void add_root(struct roots *roots, pid_t pid)
{
	struct stat folder, mounts;

	if (roots->count == ROOTS_MOST || stat(proc_path(pid, "root").text, &folder) ||
	    stat(proc_path(pid, "ns/mnt").text, &mounts))
		return;
	struct root root = {-1, folder.st_dev, folder.st_ino, mounts.st_ino};

	if (is_known(roots, &root))
		return;
	root.fd = open(proc_path(pid, "root").text, O_PATH | O_CLOEXEC);
	if (root.fd >= 0)
		roots->all[roots->count++] = root;
}

struct roots *roots_create(void)
{
	struct roots *roots = mem_zalloc(sizeof(*roots));

	pthread_mutex_init(&roots->lock, NULL);
	add_root(roots, getpid());
	return roots;
}

void roots_free(struct roots *roots)
{
	if (!roots)
		return;
	for (size_t i = 0; i < roots->count; i++)
		close(roots->all[i].fd);
	pthread_mutex_destroy(&roots->lock);
	free(roots);
}

void roots_note(struct roots *roots, pid_t pid)
{
	if (!pid || pid == getpid()) /* the kernel's own stacks, and sonde's */
		return;
	pthread_mutex_lock(&roots->lock);
	add_root(roots, pid);
	pthread_mutex_unlock(&roots->lock);
}

/* A symbolic link in a container must not lead out of it. */
static int find_in_roots(void *context, const char *file)
{
	struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
	struct roots *roots = context;
	int fd = -1;

	pthread_mutex_lock(&roots->lock);
	for (size_t i = 1; i < roots->count && fd < 0; i++)
		fd = (int)syscall(SYS_openat2, roots->all[i].fd, file, &how, sizeof(how));
	pthread_mutex_unlock(&roots->lock);
	return fd;
}

void roots_read_sources(struct roots *roots, struct report *report)
{
	pthread_mutex_lock(&roots->lock);
	bool has_others = roots->count > 1;

	pthread_mutex_unlock(&roots->lock);
	if (has_others)
		profile_read_sources(report, find_in_roots, roots);
}
