#include "daemon/own_signals.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "tracer/own_filter.h"

#define BEAT_NS (100 * NS_PER_MS)
#define FIRST_ALARM_NS (150 * NS_PER_MS)

static bool start_deaf_thread(pthread_t *thread, void *(*run)(void *))
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	bool has_started = pthread_create(thread, NULL, run, NULL) == 0;

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return has_started;
}

/* ---- The watchdog ---- */

/* While the daemon runs, a thread keeps putting off the alarms; if it is stopped, they go off. One
 * periodic timer would not work, because the kernel rearms it only when its signal is delivered,
 * and an unhandled SIGCONT never is. One alarm is not enough either: it is also used up if this
 * thread merely got no CPU, or is stopped again before it runs. So there are several, each twice as
 * far off as the one before. */
enum {
	ALARMS = 10
};

static struct {
	timer_t alarms[ALARMS];
	int count;
	sem_t ending;
	pthread_t thread;
	bool has_thread;
} watchdog;

static void put_off_alarms(void)
{
	for (int i = watchdog.count; i-- > 0;)
		timer_settime(watchdog.alarms[i], 0,
		              &(struct itimerspec){.it_value = clock_timespec(FIRST_ALARM_NS << i)},
		              NULL);
}

static void *beat(void *unused)
{
	struct timespec next;

	do {
		put_off_alarms();
		next = clock_timespec(clock_now_ns() + BEAT_NS);
	} while (sem_clockwait(&watchdog.ending, CLOCK_MONOTONIC, &next) < 0);
	return unused;
}

void watchdog_start(void)
{
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};

	signal(SIGCONT, SIG_DFL);
	while (watchdog.count < ALARMS && own_filter_tolerates(SYS_timer_create) &&
	       timer_create(CLOCK_MONOTONIC, &event, &watchdog.alarms[watchdog.count]) == 0)
		watchdog.count++;
	put_off_alarms();
	sem_init(&watchdog.ending, 0, 0);
	watchdog.has_thread = start_deaf_thread(&watchdog.thread, beat);
}

void watchdog_stop(void)
{
	if (watchdog.has_thread) {
		sem_post(&watchdog.ending);
		pthread_join(watchdog.thread, NULL);
	}
	while (watchdog.count)
		timer_delete(watchdog.alarms[--watchdog.count]);
}

/* ---- The relay ---- */

static struct {
	sigset_t signals;
	int fd; /* an eventfd until the first signal, and then a signalfd */
} relay;

static int open_signal_fd(void)
{
	return signalfd(-1, &relay.signals, SFD_NONBLOCK | SFD_CLOEXEC);
}

/* The signal is left pending again, since that is how long waits learn that they should end. */
static void *pass_on(void *unused)
{
	int number;

	if (sigwait(&relay.signals, &number) != 0)
		return unused;
	int bell = dup(relay.fd), signals = open_signal_fd();

	kill(getpid(), number);
	if (bell < 0 || dup3(signals, relay.fd, O_CLOEXEC) < 0)
		eventfd_write(relay.fd, 1);
	eventfd_write(bell, 1);
	close(bell);
	close(signals);
	return unused;
}

int signal_relay_open(const sigset_t *signals)
{
	pthread_t thread;

	relay.signals = *signals;
	relay.fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (relay.fd < 0)
		return -1;
	if (start_deaf_thread(&thread, pass_on)) {
		pthread_detach(thread);
		return relay.fd;
	}
	close(relay.fd);
	return open_signal_fd();
}
