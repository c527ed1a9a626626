/* A 20 kHz timer interrupts a traced function, and the handler calls that same function. */
#include "check.h"

enum {
	TICKS = 2000,
	CALLS = 6000
};
static timer_t timer;
static volatile long ticks;

TRACED long advance(long n, int delay_us)
{
	spin_us(delay_us);
	return n + 1;
}

static void set_period(long ns)
{
	CHECK(timer_settime(timer, 0, &(struct itimerspec){{0, ns}, {0, ns}}, NULL) == 0);
}

static void tick(int, siginfo_t *info, void *)
{
	CHECK(info->si_code == SI_TIMER && info->si_value.sival_int == 42);
	if (ticks < TICKS)
		ticks = advance(ticks, 0);
	else
		set_period(0);
}

int main(void)
{
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGALRM};
	event.sigev_value.sival_int = 42;
	on_signal(SIGALRM, tick, SA_RESTART);
	CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
	set_period(50000);
	long n = 0;
	for (int i = 0; i < CALLS; i++)
		n = advance(n, i % 16);
	while (ticks < TICKS)
		continue;
	CHECK(n == CALLS);
	printf("%ld %ld\n", n, ticks);
}
