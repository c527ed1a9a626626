/* While the event loop waits for the engine or for a download, it cannot hear that the trace is to
 * end. These callbacks look for that themselves, and cut the wait short. */
#include <poll.h>

#include "base/clock.h"
#include "base/mem.h"
#include "daemon/private.h"
#include "symbols/download.h"

#define QUIET_DOWNLOAD_NS (500 * NS_PER_MS) /* the user is told of a longer download */
#define TRACING_DOWNLOAD_NS (2 * NS_PER_S)

static bool has_signal(const struct daemon *daemon)
{
	sigset_t pending;

	sigpending(&pending);
	sigandset(&pending, &pending, &daemon->first_plan->signals);
	return !sigisemptyset(&pending);
}

static bool has_lost_command(const struct host *host)
{
	return poll(&(struct pollfd){host->command.channel.fd, POLLRDHUP, 0}, 1, 0) > 0;
}

bool host_may_wait(void *context, const char *stall, uint64_t stalled_ns)
{
	struct host *host = context;
	uint64_t duration_ns = host->plan->duration_ns;

	if (stall)
		host_say(host, "waiting, because %s", stall);
	if (stall && duration_ns && clock_now_ns() - stalled_ns >= duration_ns)
		return false;
	return !has_signal(host->daemon) && !has_lost_command(host);
}

bool daemon_may_wait(void *context, const char *stall, uint64_t stalled_ns)
{
	(void)stalled_ns;
	return !stall && !has_signal(context);
}

static bool may_start_wait(struct host *host, const struct download_wait *wait)
{
	if (clock_now_ns() - wait->began_ns < QUIET_DOWNLOAD_NS)
		return true;
	char *stall = mem_printf("the debug file of %s is being fetched from DEBUGINFOD_URLS",
	                         wait->path);
	bool may_wait = host_may_wait(host, stall, wait->progress_ns);

	free(stall);
	return may_wait;
}

/* While the only trace is starting, a download is waited for as long as it makes progress.
 * Otherwise the wait is short, since it holds up figures and requests. */
static bool may_download(void *context, const struct download_wait *wait)
{
	struct daemon *daemon = context;
	bool may_wait = clock_now_ns() - wait->began_ns < TRACING_DOWNLOAD_NS;

	pthread_mutex_lock(&daemon->lock);
	vec_foreach (host, &daemon->hosts)
		if ((*host)->phase == HOST_LOADING && (may_wait || !host_is_shared(*host)))
			may_wait = may_start_wait(*host, wait);
	pthread_mutex_unlock(&daemon->lock);
	return may_wait;
}

void daemon_limit_downloads(struct daemon *daemon)
{
	download_set_patience((struct download_patience){may_download, daemon});
}

void host_warn_of_downloads(struct host *host)
{
	char *path = download_still_missing();

	if (path)
		host_warn(host,
		          "the debug file of %s did not come from DEBUGINFOD_URLS in time, so the "
		          "functions that only it names are missing",
		          path);
	free(path);
}
