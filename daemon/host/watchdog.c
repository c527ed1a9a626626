#include "daemon/host/watchdog.h"

#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "tracer/trials.h"

#define BEAT_NS (100 * NS_PER_MS)
#define FIRST_ALARM_NS (150 * NS_PER_MS)

/* One periodic timer would not do: the kernel sets it again only when its signal is taken, and
 * SIGCONT never is. An alarm is also spent if this thread merely got no processor, or is stopped
 * again before it runs. So there are several, each twice as far off as the one before. */
enum {
	ALARMS = 10
};

static void *put_off_alarms(void *unused)
{
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
	const struct timespec beat = clock_timespec(BEAT_NS);
	timer_t alarms[ALARMS];
	int count = 0;

	while (count < ALARMS && trials_survives(SYS_timer_create) &&
	       timer_create(CLOCK_MONOTONIC, &event, &alarms[count]) == 0)
		count++;
	while (count) {
		for (int i = count; i-- > 0;)
			timer_settime(alarms[i], 0,
			              &(struct itimerspec){
			                      .it_value = clock_timespec(FIRST_ALARM_NS << i)},
			              NULL);
		nanosleep(&beat, NULL);
	}
	return unused;
}

void watchdog_start(void)
{
	sigset_t all, before;
	pthread_t thread;

	signal(SIGCONT, SIG_DFL);
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	if (pthread_create(&thread, NULL, put_off_alarms, NULL) == 0)
		pthread_detach(thread);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}
