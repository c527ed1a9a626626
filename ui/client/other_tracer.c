#include "ui/client/other_tracer.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "daemon/rendezvous.h"
#include "tracer/proc/process.h"
#include "tracer/proc/status.h"

enum {
	COMMAND_COLUMNS = 100
};

pid_t other_tracer_of(pid_t pid)
{
	struct status target, tracer;

	if (!status_read(status_live_thread(pid), &target) || !target.tracer ||
	    !status_read(target.tracer, &tracer))
		return 0;
	return tracer.pid;
}

static bool listens_under(pid_t daemon, pid_t pid)
{
	struct error err;
	struct ucred peer = {0};
	int fd = rendezvous_connect(pid, &err);

	if (fd < 0)
		return false;
	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
	close(fd);
	return peer.pid == daemon;
}

pid_t other_tracer_background_pid(pid_t pid)
{
	pid_t daemon = other_tracer_of(pid), found = 0;
	pid_vec listed = {0};
	struct error err;

	if (!daemon)
		return 0;
	if (listens_under(daemon, pid))
		return pid;
	rendezvous_list(&listed, &err);
	vec_foreach (other, &listed)
		if (!found && listens_under(daemon, *other))
			found = *other;
	vec_free(&listed);
	return found;
}

static bool is_sonde(pid_t pid)
{
	char *name = process_name(pid), *own = process_name(getpid());
	bool same = strcmp(name, own) == 0 || strcmp(name, "sonde") == 0;

	free(name);
	free(own);
	return same;
}

bool other_tracer_explain(pid_t pid, struct error *err)
{
	pid_t daemon = other_tracer_of(pid), listed = other_tracer_background_pid(pid);

	if (!daemon || !(listed || is_sonde(daemon)))
		return false;

	/* A daemon is a fork of its command, so it has the command line that was typed. */
	char *line = process_command_line(daemon);
	const char *words = strchrnul(line, ' ');
	char *shown = text_shorten(words, COMMAND_COLUMNS);

	error_set(err, "pid %d is already traced %s", pid,
	          listed ? "in the background" : "by another sonde");
	error_append(err, " (daemon %d: sonde%s); ", daemon, shown);
	if (listed)
		error_append(err,
		             "watch it with 'sonde top -p %d', or end that trace with "
		             "'sonde stop -p %d'",
		             listed, listed);
	else if (strncmp(words, " start ", strlen(" start ")) == 0)
		error_append(err, "end that trace with 'sonde stop', as the user and with the "
		                  "XDG_RUNTIME_DIR that started it");
	else
		error_append(err,
		             "end that one with Ctrl-C or 'kill %d', and it detaches and reports",
		             daemon);
	free(shown);
	free(line);
	return true;
}
