/* What a sampled thread was doing, as far as its system call and the names on its stack tell. */
#pragma once
#include "report/kinds/profile.h"

enum doing {
	DOING_RUNNING, /* or waiting for a CPU */
	DOING_NOTHING, /* it waits in the way that threads wait for work */
	DOING_BLOCKED, /* in a sleep, or on a connection, a pipe or a child */
	DOING_STUCK,   /* on a lock or a disk, where no thread waits for work */
};

enum doing doing_of(const struct report_sample *sample);

/* "running", "blocked on 127.0.0.1:5432" or "waiting in epoll_wait". */
struct doing_text {
	char text[256];
};

struct doing_text doing_text(const struct report_sample *sample, enum doing doing);

/* Both results borrow their frames. The first leaves out those before `first`, and the C library's
 * that start a thread. The second also leaves out the inner workings of a wait. */
report_stack stack_without_start(const report_stack *stack, size_t first);
report_stack doing_frames(const struct report_sample *sample);

/* False for a stripped function, which goes by its address. */
bool frame_is_named(const struct report_frame *frame);

/* Whether its name says what the time is for. That of a function which only waits does not. */
bool frame_is_telling(const struct report_frame *frame);

/* Whether a frame looks like the program's own code, and not the system's or a library's. */
bool frame_is_own(const struct report_frame *frame);
