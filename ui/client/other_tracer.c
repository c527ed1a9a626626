#include "ui/client/other_tracer.h"

#include <errno.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "daemon/rendezvous.h"
#include "tracer/proc/status.h"

#define RELEASE_PATIENCE_NS (5 * NS_PER_S)

enum {
	COMMAND_COLUMNS = 100,
	RELEASE_POLL_US = 2000,
};

pid_t other_tracer_of(pid_t pid)
{
	struct status target, tracer;

	if (!status_read(status_live_thread(pid), &target) || !target.tracer ||
	    !status_read(target.tracer, &tracer))
		return 0;
	return tracer.pid;
}

static bool has_door(pid_t daemon)
{
	int fd = rendezvous_knock(daemon);

	if (fd >= 0)
		close(fd);
	return fd >= 0;
}

bool other_tracer_is_foreign(pid_t pid)
{
	pid_t tracer = other_tracer_of(pid);

	return tracer && !process_is_sonde(tracer) && !has_door(tracer) &&
	       other_tracer_of(pid) == tracer;
}

/* A daemon is a fork of its first command, so it has the command line that was typed. */
static void introduce(pid_t pid, pid_t daemon, struct error *err)
{
	char *line = process_command_line(daemon);
	char *shown = text_shorten(strchrnul(line, ' '), COMMAND_COLUMNS);

	error_set(err, "cannot share pid %d with another sonde (daemon %d: sonde%s): ", pid, daemon,
	          shown);
	free(shown);
	free(line);
}

void other_tracer_introduce(const pid_vec *pids, pid_t daemon, struct error *err)
{
	pid_t held = pids->items[0];

	for (size_t i = pids->count; i-- > 0;)
		if (other_tracer_of(pids->items[i]) == daemon)
			held = pids->items[i];
	introduce(held, daemon, err);
}

static bool explain_no_door(pid_t pid, pid_t daemon, struct error *err)
{
	struct status status;

	introduce(pid, daemon, err);
	if (status_read(daemon, &status) && status.uids[ID_EFFECTIVE] != geteuid()) {
		const struct passwd *user = getpwuid(status.uids[ID_EFFECTIVE]);

		if (user)
			error_append(err, "it belongs to another user, %s", user->pw_name);
		else
			error_append(err, "it belongs to another user, %u",
			             status.uids[ID_EFFECTIVE]);
		error_append(err, "; run this command as that user, or have that trace ended");
		return false;
	}
	error_append(err,
	             "it has no socket here, so it is an older version, has another "
	             "XDG_RUNTIME_DIR, or is waiting to let a thread go; use the same sonde and "
	             "variable, or end its traces with 'kill %d'",
	             daemon);
	err->code = EBUSY;
	return false;
}

bool other_tracer_explain(pid_t pid, struct error *err)
{
	pid_t daemon = other_tracer_of(pid);

	return daemon && process_is_sonde(daemon) && !has_door(daemon) &&
	       !explain_no_door(pid, daemon, err);
}

/* A descendant that cannot be shared is only left out of the trace, with a warning. */
static int knock_for_descendants(const pid_vec *pids)
{
	pid_vec descendants = {0};
	int fd = -1;

	vec_foreach (pid, pids)
		status_descendants(*pid, &descendants);
	for (size_t i = 0; fd < 0 && i < descendants.count; i++) {
		pid_t tracer = other_tracer_of(descendants.items[i]);

		fd = tracer ? rendezvous_knock(tracer) : -1;
	}
	vec_free(&descendants);
	return fd;
}

bool other_tracer_knock(const pid_vec *pids, bool follow, int *fd, struct error *err)
{
	pid_t daemon = 0, held = 0;

	*fd = -1;
	vec_foreach (pid, pids) {
		pid_t tracer = other_tracer_of(*pid);

		if (!tracer || tracer == daemon || other_tracer_is_foreign(*pid))
			continue;
		if (daemon) {
			error_set(err,
			          "pids %d and %d are traced by two daemons of sonde (%d and %d), "
			          "and a command can share only one; trace them one at a time, or "
			          "end "
			          "the commands on one of them",
			          held, *pid, daemon, tracer);
			err->code = EBUSY;
			return false;
		}
		daemon = tracer;
		held = *pid;
	}
	*fd = daemon ? rendezvous_knock(daemon) : follow ? knock_for_descendants(pids) : -1;
	return *fd >= 0 || !daemon || explain_no_door(held, daemon, err);
}

bool other_tracer_await_release(pid_t pid)
{
	uint64_t deadline_ns = clock_now_ns() + RELEASE_PATIENCE_NS;

	for (pid_t tracer; (tracer = other_tracer_of(pid)) && clock_now_ns() < deadline_ns;) {
		if (other_tracer_is_foreign(pid))
			break;
		if (has_door(tracer) && status_read_living(tracer, &(struct status){0}))
			return false;
		usleep(RELEASE_POLL_US);
	}
	return true;
}
