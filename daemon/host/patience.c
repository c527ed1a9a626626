/* Ending a wait that keeps the event loop from hearing that the trace is to end. */
#include <poll.h>

#include "base/clock.h"
#include "daemon/host/private.h"

static bool has_signal(const struct host *host)
{
	sigset_t pending;

	sigpending(&pending);
	sigandset(&pending, &pending, &host->plan->signals);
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
	return !has_signal(host) && !has_lost_command(host);
}
