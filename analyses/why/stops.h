/* Has the ptrace thread stop threads for their stacks, without waiting for them. It also tells of
 * what else happens on that thread. One thread at a time makes these calls. */
#pragma once
#include "stacks/stacks.h"
#include "tracer/proc/activity.h"

struct engine;
struct stops;

struct stop_event {
	pid_t tid;
	uint64_t time_ns;

	/* The thread is about to end, and these are its last counters. */
	bool is_end;
	struct activity_switches last;

	bool is_exec; /* it has begun to run another program */

	/* Or a stop that was asked for is over. The copy is zeroed if it did not come about. */
	uint64_t asker;
	uint64_t cost_ns; /* about what the thread has lost to it */
	bool was_waiting;
	struct stack_copy copy;
};

typedef VEC(struct stop_event) stop_event_vec;

/* Adds itself to the engine. Destroy it after the engine. */
struct stops *stops_create(struct engine *engine);
void stops_destroy(struct stops *stops);

/* Whether the thread's end is wanted. Only a thread that is watched can be stopped. */
void stops_watch(struct stops *stops, pid_t tid, bool is_watched);

/* Notes a wish, which stops_send passes on. False if the thread has one already. Without
 * `even_if_waiting`, a thread that has gone to sleep meanwhile is left alone. */
bool stops_ask(struct stops *stops, pid_t tid, uint64_t asker, bool even_if_waiting);
void stops_send(struct stops *stops);

/* The caller frees them and their copies. */
stop_event_vec stops_take_events(struct stops *stops);

/* Whether a process has come, gone or loaded code since the last call. */
bool stops_take_news(struct stops *stops);
