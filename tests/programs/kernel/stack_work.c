/* Work whose stacks are known. Build it without frame pointers.
 *
 *     calls N     N calls of getppid under each of six callers
 *     plugins A B a call under each library's `enter`, the second loaded where the first was
 *     spin MS     that much processor time under `light`, and three times as much under `heavy`
 *     feed N      a child, "eater", reads a pipe that its parent writes to N times, 100 ms apart
 *     hold        waits under `holding` until its input ends
 *
 * With PLUGIN defined it is such a library, whose inner function has that name. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static volatile long steps; /* a step after each call keeps it from becoming a jump */

#ifdef PLUGIN
FRAME void PLUGIN(void)
{
	getppid();
	steps++;
}

void enter(void)
{
	PLUGIN();
	steps++;
}
#else
FRAME void leaf(void)
{
	getppid();
	steps++;
}

/* These two have frames of one size, so only their return addresses tell them apart. */
FRAME void left(void)
{
	leaf();
	steps++;
}

FRAME void right(void)
{
	leaf();
	steps += 2;
}

FRAME void variable(int size)
{
	volatile char room[size];

	room[0] = 1;
	leaf();
	steps += room[0];
}

FRAME void realigned(int size)
{
	_Alignas(64) volatile char aligned[64];
	volatile char room[size];

	aligned[0] = room[0] = 1;
	leaf();
	steps += aligned[0] + room[0];
}

FRAME void handler(int number)
{
	leaf();
	steps += number;
}

FRAME void *in_thread(void *count)
{
	for (long i = 0; i < (long)count; i++)
		leaf();
	return NULL;
}

FRAME void calls(long count)
{
	pthread_t thread;

	signal(SIGUSR1, handler);
	for (long i = 0; i < count; i++) {
		left();
		right();
		variable(8 + 100 * (int)(i % 3));
		realigned(8 + 100 * (int)(i % 3));
		raise(SIGUSR1);
	}
	pthread_create(&thread, NULL, in_thread, (void *)count);
	pthread_join(thread, NULL);
}

FRAME void plugins(char **paths)
{
	for (; *paths; paths++) {
		void *library = dlopen(*paths, RTLD_NOW);
		void (*enter)(void) = (void (*)(void))dlsym(library, "enter");

		printf("at %p\n", (void *)enter);
		for (int i = 0; i < 1000; i++)
			enter();
		dlclose(library);
	}
}

static double seconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

FRAME double burn(double span)
{
	double start = seconds(CLOCK_THREAD_CPUTIME_ID);

	while (seconds(CLOCK_THREAD_CPUTIME_ID) < start + span)
		for (int i = 0; i < 100000; i++)
			steps++;
	return seconds(CLOCK_THREAD_CPUTIME_ID) - start;
}

FRAME void light(double span)
{
	printf("light %f\n", burn(span));
	steps++;
}

FRAME void heavy(double span)
{
	printf("heavy %f\n", burn(3 * span));
	steps++;
}

FRAME void eat(int fd)
{
	double start = seconds(CLOCK_MONOTONIC);

	while (read(fd, &(char){0}, 1) == 1)
		;
	printf("eat %f\n", seconds(CLOCK_MONOTONIC) - start);
	steps++;
}

FRAME void feed(long count)
{
	int ends[2];

	if (pipe(ends))
		exit(1);
	if (!fork()) {
		prctl(PR_SET_NAME, "eater");
		close(ends[1]);
		eat(ends[0]);
		exit(0);
	}
	while (count-- && !usleep(100000) && write(ends[1], "", 1) == 1)
		;
	close(ends[1]);
	wait(NULL);
	steps++;
}

FRAME void holding(int size)
{
	volatile char room[size]; /* so that its caller is found only by the frame pointer */

	room[0] = 1;
	puts("ready");
	fflush(stdout);
	while (read(0, &(char){0}, 1) == 1)
		;
	leaf();
	steps += room[0];
}

int main(int count, char **words)
{
	long number = count > 2 ? atol(words[2]) : 0;

	if (!strcmp(words[1], "calls"))
		calls(number);
	if (!strcmp(words[1], "plugins"))
		plugins(words + 2);
	if (!strcmp(words[1], "feed"))
		feed(number);
	if (!strcmp(words[1], "hold"))
		holding(8 * count);
	if (!strcmp(words[1], "spin")) {
		light((double)number / 1000);
		heavy((double)number / 1000);
	}
	return 0;
}
#endif
