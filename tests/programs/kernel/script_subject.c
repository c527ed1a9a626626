/* What the tests of D on the kernel engine trace.
 *
 *     numbered THREADS N   each thread calls getpgid(-1000000 - n) for n from 0 to N - 1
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
	} else if (argc == 3) {
		take_turns();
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
