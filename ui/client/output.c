#include "ui/client/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/mem.h"
#include "report/kind.h"
#include "ui/client/say.h"

enum {
	MAX_LINKS = 40,
	DEFAULT_COLUMNS = 80
};

struct output {
	enum format format;
	char *shown; /* what messages call it */
	int fd;      /* once the output is open, every write is appended to it */
	int folder;  /* with `name`, where the file is once links are followed */
	char *name;
	char *folder_path; /* absolute, and with no symbolic link in it; or NULL */
	bool is_fifo;
	bool has_advised, uses_lines, shows_tree;
	const struct narrowing *narrowing; /* or NULL */
};

static bool cannot_write(const struct output *output, int code, struct error *err)
{
	error_set_errno(err, code, "cannot write %s", output->shown);
	if (code == ENOENT || code == ENOTDIR)
		error_append(err, "; create its folder, or give -o another path");
	else if (code == EISDIR)
		error_append(err, "; give -o the name of a file");
	else if (code == ENOSPC || code == EDQUOT)
		error_append(err, "; free some space, or give -o another path");
	else if (code != EPIPE)
		error_append(err, "; give -o a path that you can write to");
	return false;
}

/* Moves folder and name to path, which is relative to the present folder. */
static bool enter(struct output *output, const char *path)
{
	const char *slash = strrchr(path, '/');
	char *parent = slash ? mem_strndup(path, (size_t)(slash - path) + 1) : mem_strdup(".");
	int folder = openat(output->folder < 0 ? AT_FDCWD : output->folder, parent,
	                    O_PATH | O_DIRECTORY | O_CLOEXEC);

	free(parent);
	if (folder < 0)
		return false;
	if (output->folder >= 0)
		close(output->folder);
	free(output->name);
	output->folder = folder;
	output->name = mem_strdup(slash ? slash + 1 : path);
	return true;
}

/* The caller frees it. NULL if it cannot be told. */
static char *path_of(int fd)
{
	char link[32];

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return realpath(link, NULL);
}

/* A folder that was removed may have been made again, as by `make clean all`. A symbolic link that
 * has taken its place is not followed. Keeps errno. */
static bool reenter(struct output *output)
{
	int code = errno;
	int folder = output->folder_path
	                     ? open(output->folder_path, O_PATH | O_DIRECTORY | O_CLOEXEC)
	                     : -1;
	char *path = folder < 0 ? NULL : path_of(folder);
	bool is_same = path && strcmp(path, output->folder_path) == 0;

	if (folder >= 0)
		close(is_same ? output->folder : folder);
	if (is_same)
		output->folder = folder;
	free(path);
	errno = code;
	return is_same;
}

static bool is_in_proc(const struct output *output)
{
	struct statfs system;

	return fstatfs(output->folder, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/* Follows symbolic links, dangling ones too, so that a rename replaces the file and not the link.
 * It stops at /proc/PID/fd, whose links stand for open files. */
static bool locate(struct output *output, const char *path)
{
	char target[PATH_MAX];

	for (int links = 0; enter(output, path); links++) {
		ssize_t length =
		        readlinkat(output->folder, output->name, target, sizeof(target) - 1);

		if (length < 0 || is_in_proc(output))
			return true;
		if (links == MAX_LINKS) {
			errno = ELOOP;
			break;
		}
		target[length] = '\0';
		path = target;
	}
	return false;
}

static int open_file(const struct output *output, int flags)
{
	return openat(output->folder, output->name, O_WRONLY | O_CLOEXEC | O_NOCTTY | flags);
}

struct temporary {
	char name[64];
	int fd;
};

/* The temporary name does not end like the real file's, so that a collector of *.prom files, say,
 * does not read it half written. */
static bool create_temporary(const struct output *output, mode_t mode, struct temporary *file)
{
	do {
		snprintf(file->name, sizeof(file->name), ".sonde-%d-%llx.tmp", getpid(),
		         (unsigned long long)clock_now_ns());
		file->fd = openat(output->folder, file->name,
		                  O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	} while (file->fd < 0 && errno == EEXIST);
	return file->fd >= 0;
}

static bool can_create(const struct output *output)
{
	struct temporary file;

	if (!create_temporary(output, 0600, &file))
		return false;
	close(file.fd);
	unlinkat(output->folder, file.name, 0);
	return true;
}

/* Returns standard output or standard error if the file is one of them. Writing through that
 * descriptor shares its offset with the other writers. */
static int standard_stream_of(const struct stat *file)
{
	struct stat stream;

	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		if (fstat(fd, &stream) == 0 && stream.st_dev == file->st_dev &&
		    stream.st_ino == file->st_ino && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
			return fd;
	return -1;
}

static bool share_stream(struct output *output, int fd)
{
	output->fd = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	return output->fd >= 0;
}

/* Like the functions it calls, it fails with errno set. */
static bool prepare(struct output *output, const char *path)
{
	struct stat file;
	bool exists = stat(path, &file) == 0;

	if (!exists && (errno != ENOENT || !*path))
		return false;
	if (exists && standard_stream_of(&file) >= 0)
		return share_stream(output, standard_stream_of(&file));
	if (exists && S_ISDIR(file.st_mode)) {
		errno = EISDIR;
		return false;
	}
	if (!locate(output, path))
		return false;
	output->folder_path = path_of(output->folder);
	if (!exists)
		return can_create(output);
	/* Opening a FIFO waits for its reader, who need not be there yet. */
	output->is_fifo = S_ISFIFO(file.st_mode) && !is_in_proc(output);
	if (output->is_fifo)
		return faccessat(output->folder, output->name, W_OK, AT_EACCESS) == 0;
	if (S_ISREG(file.st_mode) && !is_in_proc(output)) {
		int fd = open_file(output, 0);

		return fd >= 0 && close(fd) == 0;
	}
	output->fd = open_file(output, O_APPEND);
	return output->fd >= 0;
}

struct output *output_open(const char *path, enum format format, struct error *err)
{
	struct output *output = mem_zalloc(sizeof(*output));
	bool standard = !path || !strcmp(path, "-");

	*output = (struct output){.format = format, .fd = -1, .folder = -1};
	output->shown = standard ? mem_strdup("standard output") : mem_printf("'%s'", path);
	if (!(standard ? share_stream(output, STDOUT_FILENO) : prepare(output, path))) {
		cannot_write(output, errno, err);
		goto fail;
	}
	if (format == FORMAT_PPROF && output_columns(output)) {
		error_set(err, "pprof is a binary format, not for a terminal; add -o FILE");
		goto fail;
	}
	return output;
fail:
	output_close(output);
	return NULL;
}

/* A text report keeps the file open, so that the next interval is appended. */
static void finish_file(struct output *output, int fd)
{
	if (output->format == FORMAT_TEXT)
		output->fd = fd;
	else
		close(fd);
}

/* Writes in place to a file that cannot be replaced, such as one that is mounted into a container
 * or lies in someone else's folder. The space is reserved first, so that a full disk does not leave
 * half a report. */
static bool overwrite(struct output *output, const void *bytes, size_t size)
{
	int fd = open_file(output, O_NOFOLLOW);

	if (fd < 0)
		return false;
	if ((fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)size) < 0 &&
	     (errno == ENOSPC || errno == EDQUOT)) ||
	    !file_write_all(fd, bytes, size) || ftruncate(fd, (off_t)size) < 0) {
		int code = errno;

		close(fd);
		errno = code;
		return false;
	}
	finish_file(output, fd);
	return true;
}

/* Only root can give a file away; for anyone else the new file becomes theirs. */
static bool inherit(int fd, const struct stat *old)
{
	if (fchown(fd, old->st_uid, old->st_gid) < 0 && fchown(fd, (uid_t)-1, old->st_gid) < 0)
		return fchmod(fd, old->st_mode & 0707) == 0;
	return fchmod(fd, old->st_mode & 0777) == 0;
}

static bool replace(struct output *output, const void *bytes, size_t size)
{
	struct temporary file;
	struct stat old;
	bool exists = fstatat(output->folder, output->name, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
	              S_ISREG(old.st_mode);

	if (create_temporary(output, exists ? 0600 : 0666, &file)) {
		if ((!exists || inherit(file.fd, &old)) && file_write_all(file.fd, bytes, size) &&
		    (fsync(file.fd) == 0 || errno == EINVAL) &&
		    renameat(output->folder, file.name, output->folder, output->name) == 0) {
			finish_file(output, file.fd);
			return true;
		}

		int code = errno;

		close(file.fd);
		unlinkat(output->folder, file.name, 0);
		errno = code;
	}
	return exists && (errno == EACCES || errno == EPERM || errno == EBUSY || errno == EROFS) &&
	       overwrite(output, bytes, size);
}

static bool deliver(struct output *output, const void *bytes, size_t size)
{
	while (output->is_fifo && output->fd < 0) {
		output->fd = open_file(output, 0);
		if (output->fd < 0 && errno != EINTR)
			return false;
	}
	if (output->fd >= 0)
		return file_write_all(output->fd, bytes, size);
	return replace(output, bytes, size) ||
	       (errno == ENOENT && reenter(output) && replace(output, bytes, size));
}

bool output_write(struct output *output, const void *bytes, size_t size, struct error *err)
{
	sigset_t fatal, before;

	/* If the reader has left or the file is too large, the write should fail and not kill
	 * sonde. */
	sigemptyset(&fatal);
	sigaddset(&fatal, SIGPIPE);
	sigaddset(&fatal, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &fatal, &before);

	bool written = deliver(output, bytes, size) || cannot_write(output, errno, err);

	while (!written && sigtimedwait(&fatal, NULL, &(struct timespec){0}) > 0)
		continue;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return written;
}

void output_shape(struct output *output, bool lines, bool tree, const struct narrowing *narrowing)
{
	output->uses_lines =
	        lines && output->format != FORMAT_JSON && output->format != FORMAT_PPROF;
	output->shows_tree = tree;
	output->narrowing = narrowing;
}

static void narrow(const struct output *output, struct report *report)
{
	if (output->narrowing) {
		struct narrower *narrower = narrower_create(output->narrowing);

		narrower_apply(narrower, report);
		narrower_warn(narrower, &report->warnings);
		narrower_free(narrower);
	}
	/* These two formats have no place to say what was left out, so a person is told here. */
	if ((output->format == FORMAT_CSV || output->format == FORMAT_FOLDED) &&
	    isatty(STDERR_FILENO)) {
		char *summary = narrowing_summary(report);

		if (summary)
			say("%s", summary);
		free(summary);
	}
}

static bool prepare_report(struct output *output, struct report *report, struct error *err)
{
	const char *advice = format_advice(output->format, report);

	if (!format_check(output->format, report->kind, err))
		return false;
	if (advice && !output->has_advised)
		say("%s", advice);
	output->has_advised = advice;
	narrow(output, report);
	report->shows_tree = output->shows_tree && report->kind->stacks;
	if (output->format == FORMAT_HTML && report->kind->read_sources)
		report->kind->read_sources(report);
	return true;
}

bool output_reports(struct output *output, struct report *reports, size_t count, struct error *err)
{
	VEC(struct report) by_lines = {0};
	struct buffer text = {0};

	for (size_t i = 0; i < count; i++)
		if (!prepare_report(output, &reports[i], err))
			return false;
	for (size_t i = 0; output->uses_lines && i < count; i++) {
		vec_push(&by_lines, (struct report){0});
		report_copy(vec_last(&by_lines), &reports[i]);
		if (reports[i].kind->name_lines)
			reports[i].kind->name_lines(vec_last(&by_lines));
	}
	if (output->format == FORMAT_HTML)
		format_render_page(by_lines.items ?: reports, count, &text);
	else
		format_render(output->format, by_lines.items ?: reports, output_columns(output),
		              &text);
	vec_foreach (report, &by_lines)
		report_free(report);
	vec_free(&by_lines);

	bool written = output_write(output, buffer_text(&text), text.size, err);

	buffer_free(&text);
	return written;
}

bool output_report(struct output *output, struct report *report, struct error *err)
{
	return output_reports(output, report, 1, err);
}

unsigned output_columns(const struct output *output)
{
	struct winsize window;

	if (output->fd < 0 || ioctl(output->fd, TIOCGWINSZ, &window) < 0)
		return 0;
	return window.ws_col ? window.ws_col : DEFAULT_COLUMNS;
}

void output_close(struct output *output)
{
	if (!output)
		return;
	if (output->fd >= 0)
		close(output->fd);
	if (output->folder >= 0)
		close(output->folder);
	free(output->shown);
	free(output->name);
	free(output->folder_path);
	free(output);
}
