/* What the tests of D on the kernel engine trace.
 *
 *     numbered THREADS N   each thread calls getpgid(-1000000 - n) for n from 0 to N - 1
 *     succession N         N threads make the first of those calls, one after another
 *     crowd N              the same, but they all end together
 *     locks N              takes a mutex N times; then a thread waits for it, and fails to get it
 *     turns N              two processes on two processors make those calls in turn
 *     overwritten          passes a text to access(), waits for SIGUSR1, and prints both
 *     objects              prints how many BPF programs, maps and links there are */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <linux/bpf.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	FIRST = -1000000,
	THREADS_MAX = 8
};

static int count;
static volatile sig_atomic_t is_signalled;

static __attribute__((noinline)) void *call_numbered(void *unused)
{
	for (int i = 0; i < count; i++)
		getpgid(FIRST - i);
	return unused;
}

static void run_threads(int wanted)
{
	pthread_t threads[THREADS_MAX];

	for (int i = 0; i < wanted; i++)
		pthread_create(&threads[i], NULL, call_numbered, NULL);
	for (int i = 0; i < wanted; i++)
		pthread_join(threads[i], NULL);
}

static void *call_and_wait(void *barrier)
{
	getpgid(FIRST);
	if (barrier)
		pthread_barrier_wait(barrier);
	return NULL;
}

static void run_many_threads(bool are_together)
{
	pthread_t *threads = calloc((size_t)count, sizeof(*threads));
	pthread_barrier_t barrier;
	pthread_attr_t small;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 16);
	pthread_barrier_init(&barrier, NULL, (unsigned)count);
	for (int i = 0; i < count; i++)
		if (pthread_create(&threads[i], &small, call_and_wait,
		                   are_together ? &barrier : NULL) ||
		    (!are_together && pthread_join(threads[i], NULL)))
			exit(1);
	for (int i = 0; are_together && i < count; i++)
		pthread_join(threads[i], NULL);
	free(threads);
}

static void *give_up_on(void *mutex)
{
	pthread_mutex_timedlock(mutex, &(struct timespec){0});
	return NULL;
}

static void use_lock(void)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	pthread_t thread;

	getpgid(FIRST);
	for (int i = 1; i <= count; i++) {
		pthread_mutex_lock(&mutex);
		if (i == count && pthread_create(&thread, NULL, give_up_on, &mutex) == 0)
			pthread_join(thread, NULL);
		pthread_mutex_unlock(&mutex);
	}
}

static void take_turns(void)
{
	int pipes[2][2];
	char token = 0;
	cpu_set_t cpus;

	if (pipe(pipes[0]) || pipe(pipes[1]) || write(pipes[0][1], &token, 1) != 1)
		exit(1);
	int me = fork() == 0;

	CPU_ZERO(&cpus);
	CPU_SET(me, &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
	for (int i = me; i < count && read(pipes[me][0], &token, 1) == 1; i += 2) {
		getpgid(FIRST - i);
		if (write(pipes[!me][1], &token, 1) != 1)
			exit(1);
	}
	wait(NULL);
}

static void note_signal(int number)
{
	is_signalled = number;
}

static int count_objects(enum bpf_cmd next)
{
	union bpf_attr attributes = {0};
	int found = 0;

	for (; syscall(SYS_bpf, next, &attributes, sizeof(attributes)) == 0; found++)
		attributes.start_id = attributes.next_id;
	return found;
}

int main(int argc, char **argv)
{
	char text[16] = "/before";

	count = (int)strtol(argv[argc - 1], NULL, 10);
	if (argc == 4) {
		run_threads((int)strtol(argv[2], NULL, 10));
	} else if (argc == 3 && strcmp(argv[1], "turns") == 0) {
		take_turns();
	} else if (argc == 3 && strcmp(argv[1], "locks") == 0) {
		use_lock();
	} else if (argc == 3) {
		run_many_threads(strcmp(argv[1], "crowd") == 0);
	} else if (argc == 2 && strcmp(argv[1], "overwritten") == 0) {
		signal(SIGUSR1, note_signal);
		(void)!access(text, F_OK);
		while (!is_signalled)
			usleep(1000);
		printf("%s %d\n", text, is_signalled);
	} else {
		printf("%d %d %d\n", count_objects(BPF_PROG_GET_NEXT_ID),
		       count_objects(BPF_MAP_GET_NEXT_ID), count_objects(BPF_LINK_GET_NEXT_ID));
	}
	return 0;
}
