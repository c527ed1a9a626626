/* The daemon's process and its event loop. */
#include "daemon/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "daemon/private.h"
#include "daemon/watchdog.h"
#include "tracer/proc/process.h"

/* The first descriptors that the loop polls; the clients and the watches follow. */
enum slot {
	SLOT_COMMAND,
	SLOT_WAKE,
	SLOT_SIGNALS,
	SLOT_ENGINE,
	SLOT_LISTENER,
	SLOTS
};

typedef VEC(struct pollfd) pollfd_vec;

void host_watch(struct host *host, int fd, void (*ready)(void *context), void *context)
{
	vec_push(&host->watches, (struct fd_watch){fd, ready, context});
}

void host_unwatch(struct host *host, int fd)
{
	for (size_t i = host->watches.count; i-- > 0;)
		if (host->watches.items[i].fd == fd)
			vec_swap_remove(&host->watches, i);
}

/* The watch is looked up anew each time, since a callback may add and remove watches. */
static void run_watch(struct host *host, int fd)
{
	vec_foreach (watch, &host->watches) {
		if (watch->fd == fd) {
			watch->ready(watch->context);
			return;
		}
	}
}

/* ---- The loop ---- */

static void add_fd(pollfd_vec *fds, int fd, short events)
{
	vec_push(fds, (struct pollfd){.fd = fd, .events = events});
}

static void list_fds(struct host *host, int signal_fd, pollfd_vec *fds)
{
	fds->count = 0;
	add_fd(fds, host->command.channel.fd, host_backlog(host) ? POLLIN | POLLOUT : POLLIN);
	add_fd(fds, host->wake_fd, POLLIN);
	add_fd(fds, signal_fd, POLLIN);
	add_fd(fds, host->engine ? engine_event_fd(host->engine) : -1, POLLIN);
	add_fd(fds,
	       host->rendezvous && host_is_under_way(host) ? rendezvous_fd(host->rendezvous) : -1,
	       POLLIN);
	vec_foreach (client, &host->clients)
		add_fd(fds, (*client)->channel.fd,
		       channel_unsent(&(*client)->channel) ? POLLOUT : POLLIN);
	vec_foreach (watch, &host->watches)
		add_fd(fds, watch->fd, POLLIN);
}

static void wait_for_work(const struct host *host, pollfd_vec *fds)
{
	uint64_t until_ns = host->deadline_ns ? MIN_OF(host->deadline_ns, host->next_round_ns)
	                                      : host->next_round_ns;
	struct timespec left = clock_timespec(count_subtract(until_ns, clock_now_ns()));

	ppoll(fds->items, fds->count, host_tracing(host) ? &left : NULL, NULL);
}

static void keep_time(struct host *host)
{
	uint64_t now_ns = clock_now_ns();

	pthread_mutex_lock(&host->lock);
	bool finishing = host->finishing;

	pthread_mutex_unlock(&host->lock);
	if (finishing || (host->deadline_ns && now_ns >= host->deadline_ns))
		host_end(host, HOST_DETACHED);
	if (host_tracing(host) && now_ns >= host->next_round_ns) {
		host->next_round_ns = now_ns + ROUND_NS;
		host_collect(host);
	}
	if (host->phase == HOST_TRACING)
		host_save(host);
}

/* One turn of the event loop. Returns false once the command has gone. */
static bool turn(struct host *host, const pollfd_vec *fds)
{
	const struct pollfd *ready = fds->items;
	size_t clients = host->clients.count;
	struct signalfd_siginfo info;
	eventfd_t wakes;

	if (ready[SLOT_WAKE].revents)
		eventfd_read(host->wake_fd, &wakes);
	if (ready[SLOT_ENGINE].revents)
		host_handle_events(host);
	if (ready[SLOT_SIGNALS].revents && read(ready[SLOT_SIGNALS].fd, &info, sizeof(info)) > 0)
		host_stop(host);
	for (size_t i = SLOTS + clients; i < fds->count; i++)
		if (ready[i].revents)
			run_watch(host, ready[i].fd);
	keep_time(host);
	host_relay_remarks(host);
	for (size_t i = clients; i-- > 0;)
		if (!client_serve(host, host->clients.items[i], ready[SLOTS + i].revents))
			client_drop(host, i);
	if (ready[SLOT_LISTENER].revents && host->rendezvous)
		clients_accept(host);
	return client_serve(host, &host->command, ready[SLOT_COMMAND].revents);
}

/* ---- The process ---- */

void daemon_leave_terminal(void)
{
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);

	for (int fd = STDIN_FILENO; null >= 0 && fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	if (null > STDERR_FILENO)
		close(null);
	if (chdir("/") < 0)
		return; /* staying only keeps a file system busy */
}

/* Every traced process and open object takes descriptors. */
static void allow_all_files(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

static bool serve(const struct daemon_plan *plan, int command_fd)
{
	struct host host = {
	        .plan = plan,
	        .lock = PTHREAD_MUTEX_INITIALIZER,
	        .command.channel = {.fd = command_fd, .limit = CHANNEL_REQUEST_MAX},
	        .wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
	};
	int signal_fd = signalfd(-1, &plan->signals, SFD_NONBLOCK | SFD_CLOEXEC);
	bool can_run = host.wake_fd >= 0 && signal_fd >= 0;
	pollfd_vec fds = {0};

	for (bool runs = can_run; runs; runs = turn(&host, &fds)) {
		list_fds(&host, signal_fd, &fds);
		wait_for_work(&host, &fds);
	}
	host_close(&host);
	clients_close(&host);
	vec_free(&fds);
	close(host.wake_fd);
	close(signal_fd);
	return can_run;
}

void daemon_run(const struct daemon_plan *plan, int command_fd)
{
	setsid();
	signal(SIGXFSZ, SIG_IGN); /* a checkpoint over the size limit just fails */
	allow_all_files();
	watchdog_start();
	if (plan->background)
		daemon_leave_terminal();
	bool has_run = serve(plan, command_fd);

	watchdog_stop();
	process_exit(has_run ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void *run_thread(void *context)
{
	struct daemon_thread *daemon = context;

	serve(&daemon->plan, daemon->command_fd);
	return NULL;
}

bool daemon_start_thread(struct daemon_thread *daemon)
{
	errno = pthread_create(&daemon->thread, NULL, run_thread, daemon);
	return daemon->is_running = errno == 0;
}
