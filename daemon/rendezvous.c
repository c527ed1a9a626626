#include "daemon/rendezvous.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "tracer/own_filter.h"

enum {
	BACKLOG = 128
};

/* A trace's socket is PID.ANALYSIS.sock, except that the usual analysis goes unnamed. */
static const char trace_suffix[] = ".sock", door_suffix[] = ".daemon", usual_analysis[] = "time";

struct folder {
	char path[PATH_MAX];
	int fd;
	const char *analysis; /* of the sockets that are meant; NULL for doors */
};

struct rendezvous {
	struct folder folder;
	int fd;
	pid_vec pids; /* those whose names it has taken */
};

struct name {
	char text[48];
};

static struct name name_of(const struct folder *folder, pid_t pid)
{
	struct name name;

	if (!folder->analysis)
		snprintf(name.text, sizeof(name.text), "%d%s", pid, door_suffix);
	else if (strcmp(folder->analysis, usual_analysis) == 0)
		snprintf(name.text, sizeof(name.text), "%d%s", pid, trace_suffix);
	else
		snprintf(name.text, sizeof(name.text), "%d.%s%s", pid, folder->analysis,
		         trace_suffix);
	return name;
}

/* The login manager empties /run/user at logout, which a trace must outlast. After su or sudo, the
 * variable may name another user's folder. */
static void choose_folder(struct folder *folder)
{
	static const char transient[] = "/run/user/";
	const char *base = getenv("XDG_RUNTIME_DIR");
	struct stat status;

	if (base && base[0] == '/' && !starts_with(base, transient) && stat(base, &status) == 0 &&
	    S_ISDIR(status.st_mode) && status.st_uid == geteuid())
		snprintf(folder->path, sizeof(folder->path), "%s/sonde", base);
	else
		snprintf(folder->path, sizeof(folder->path), "/tmp/sonde-%u", geteuid());
}

static bool open_folder(struct folder *folder, bool create, struct error *err)
{
	struct stat status;

	choose_folder(folder);
	folder->analysis = NULL;
	folder->fd = -1;
	if (!create || mkdir(folder->path, 0700) == 0 || errno == EEXIST)
		folder->fd = open(folder->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (folder->fd < 0) {
		error_set_errno(err, errno, "cannot use %s for background traces", folder->path);
	} else if (fstat(folder->fd, &status) < 0 || status.st_uid != geteuid() ||
	           (status.st_mode & 077)) {
		error_set(err, "%s, where background traces keep their sockets, is not yours alone",
		          folder->path);
		close(folder->fd);
		folder->fd = -1;
	} else {
		return true;
	}
	error_append(err, "; remove it, or set XDG_RUNTIME_DIR to a folder of your own");
	return false;
}

int rendezvous_open_folder(bool create, struct error *err)
{
	struct folder folder;

	open_folder(&folder, create, err);
	return folder.fd;
}

static struct sockaddr_un address_of(const struct folder *folder, pid_t pid)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	size_t room = sizeof(address.sun_path);

	if ((size_t)snprintf(address.sun_path, room, "%s/%s", folder->path,
	                     name_of(folder, pid).text) >= room)
		snprintf(address.sun_path, room, "/proc/self/fd/%d/%s", folder->fd,
		         name_of(folder, pid).text);
	return address;
}

int rendezvous_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static struct ucred peer_of(int fd)
{
	struct ucred peer = {.uid = (uid_t)-1};

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
	return peer;
}

static bool peer_is_us(int fd)
{
	return peer_of(fd).uid == geteuid();
}

pid_t rendezvous_peer(int fd)
{
	return peer_of(fd).pid;
}

/* Connects to a pid's socket, and removes the socket if it is stale. The caller has locked the
 * folder, so that no socket is between its bind and its listen. On failure sets errno, to ENOENT if
 * nobody listens. */
static int dial(const struct folder *folder, pid_t pid)
{
	struct sockaddr_un address = address_of(folder, pid);
	int fd = rendezvous_socket();

	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		return fd;
	int code = errno;

	close(fd);
	if (code == ECONNREFUSED)
		unlinkat(folder->fd, name_of(folder, pid).text, 0);
	errno = code == ECONNREFUSED ? ENOENT : code;
	return -1;
}

static bool take_name(struct rendezvous *place, pid_t pid, struct error *err)
{
	const struct folder *folder = &place->folder;
	struct sockaddr_un address = address_of(folder, pid);
	int other = dial(folder, pid);

	if (other >= 0 || errno == EAGAIN) {
		if (other >= 0)
			close(other);
		const char *analysis = folder->analysis ?: "";

		if (pid == SYSTEM_TRACE_PID)
			return error_set(
			        err,
			        "'sonde start %s' is already tracing the whole system, or pid 1, "
			        "in the background; end that with 'sonde stop %s --system', or run "
			        "'sonde %s' beside it",
			        analysis, analysis, analysis);
		return error_set(
		        err,
		        "'sonde start %s' is already tracing pid %d in the background; end "
		        "that with 'sonde stop %s -p %d', or run 'sonde %s' beside it",
		        analysis, pid, analysis, pid, analysis);
	}
	bool taken =
	        place->pids.count
	                ? linkat(folder->fd, name_of(folder, place->pids.items[0]).text, folder->fd,
	                         name_of(folder, pid).text, 0) == 0
	                : bind(place->fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
	                          fchmodat(folder->fd, name_of(folder, pid).text, 0600, 0) == 0 &&
	                          listen(place->fd, BACKLOG) == 0;

	if (!taken)
		return error_set_errno(err, errno, "cannot make a socket in %s", folder->path);
	vec_push(&place->pids, pid);
	return true;
}

struct rendezvous *rendezvous_listen(int fd, const pid_vec *pids, const char *analysis,
                                     struct error *err)
{
	struct rendezvous *place = mem_zalloc(sizeof(*place));

	place->fd = fd;
	bool ok = open_folder(&place->folder, true, err);

	place->folder.analysis = analysis;
	if (ok) {
		flock(place->folder.fd, LOCK_EX);
		vec_foreach (pid, pids)
			ok = ok && take_name(place, *pid, err);
		flock(place->folder.fd, LOCK_UN);
	}
	if (ok)
		return place;
	rendezvous_close(place);
	return NULL;
}

static bool may_use_sockets(void)
{
	return own_filter_tolerates(SYS_socket) && own_filter_tolerates(SYS_bind) &&
	       own_filter_tolerates(SYS_listen) && own_filter_tolerates(SYS_connect);
}

struct rendezvous *rendezvous_open_door(void)
{
	pid_t self = getpid();

	if (!may_use_sockets())
		return NULL;
	return rendezvous_listen(rendezvous_socket(), &(pid_vec){&self, 1, 1}, NULL,
	                         &(struct error){0});
}

int rendezvous_fd(const struct rendezvous *place)
{
	return place->fd;
}

int rendezvous_accept(struct rendezvous *place)
{
	int fd = accept4(place->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0 || peer_is_us(fd))
		return fd;
	close(fd);
	return -1;
}

void rendezvous_close(struct rendezvous *place)
{
	if (!place)
		return;
	vec_foreach (pid, &place->pids)
		unlinkat(place->folder.fd, name_of(&place->folder, *pid).text, 0);
	if (place->fd >= 0)
		close(place->fd);
	if (place->folder.fd >= 0)
		close(place->folder.fd);
	vec_free(&place->pids);
	free(place);
}

static int connect_in(const struct folder *folder, pid_t pid, struct error *err)
{
	flock(folder->fd, LOCK_EX);
	int fd = dial(folder, pid);

	if (fd < 0) {
		error_set_errno(err, errno, "cannot reach the trace of pid %d", pid);
	} else if (!peer_is_us(fd)) {
		error_set(err, "the socket for pid %d in %s is another user's", pid, folder->path);
		close(fd);
		fd = -1;
	}
	return fd;
}

int rendezvous_connect(pid_t pid, const char *analysis, struct error *err)
{
	struct folder folder;
	int fd = -1;

	if (open_folder(&folder, false, err)) {
		folder.analysis = analysis;
		fd = connect_in(&folder, pid, err);
		close(folder.fd);
	}
	if (fd < 0 && err->code == ENOENT) {
		error_set(err, "pid %d has no background trace of yours; 'sonde status' lists them",
		          pid);
		err->code = ENOENT;
	}
	return fd;
}

int rendezvous_knock(pid_t daemon)
{
	int fd = may_use_sockets() ? rendezvous_connect(daemon, NULL, &(struct error){0}) : -1;

	if (fd < 0 || rendezvous_peer(fd) == daemon)
		return fd;
	close(fd);
	return -1;
}

static int compare_names(const void *left, const void *right)
{
	const struct rendezvous_name *a = left, *b = right;

	return COMPARE(a->pid, b->pid) ?: strcmp(a->analysis, b->analysis);
}

static void remove_if_stale(const struct folder *folder, pid_t daemon)
{
	flock(folder->fd, LOCK_EX);
	int fd = dial(folder, daemon);

	flock(folder->fd, LOCK_UN);
	if (fd >= 0)
		close(fd);
}

/* `rest` is what follows the pid in a file's name. */
static void add_if_trace(rendezvous_name_vec *names, pid_t pid, const char *rest)
{
	struct rendezvous_name name = {.pid = pid};
	const char *last = strrchr(rest, '.');

	if (*rest != '.' || strcmp(last, trace_suffix) != 0 ||
	    (size_t)(last - rest) > sizeof(name.analysis))
		return;
	if (last == rest)
		memcpy(name.analysis, usual_analysis, sizeof(usual_analysis));
	else
		memcpy(name.analysis, rest + 1, (size_t)(last - rest) - 1);
	vec_push(names, name);
}

bool rendezvous_list(rendezvous_name_vec *names, struct error *err)
{
	struct folder folder;

	if (!open_folder(&folder, false, err))
		return err->code == ENOENT;
	DIR *entries = fdopendir(folder.fd);

	if (!entries) {
		error_set_errno(err, errno, "cannot read %s", folder.path);
		close(folder.fd);
		return false;
	}
	for (const struct dirent *entry; (entry = readdir(entries));) {
		char *end;
		long pid = strtol(entry->d_name, &end, 10);

		if (pid <= 0 || pid > INT_MAX)
			continue;
		if (strcmp(end, door_suffix) == 0)
			remove_if_stale(&folder, (pid_t)pid);
		else
			add_if_trace(names, (pid_t)pid, end);
	}
	closedir(entries);
	vec_sort(names, compare_names);
	return true;
}

void rendezvous_remove_stale_doors(void)
{
	rendezvous_name_vec names = {0};

	if (may_use_sockets())
		rendezvous_list(&names, &(struct error){0});
	vec_free(&names);
}
