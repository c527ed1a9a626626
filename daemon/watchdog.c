#include "daemon/watchdog.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "tracer/own_filter.h"

#define BEAT_NS (100 * NS_PER_MS)
#define FIRST_ALARM_NS (150 * NS_PER_MS)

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
	sigset_t all, before;

	signal(SIGCONT, SIG_DFL);
	while (watchdog.count < ALARMS && own_filter_tolerates(SYS_timer_create) &&
	       timer_create(CLOCK_MONOTONIC, &event, &watchdog.alarms[watchdog.count]) == 0)
		watchdog.count++;
	put_off_alarms();
	sem_init(&watchdog.ending, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	watchdog.has_thread = pthread_create(&watchdog.thread, NULL, beat, NULL) == 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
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
