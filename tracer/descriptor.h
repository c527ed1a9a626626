/* A traced thread's file descriptors. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct injection;

/* One of ours for the same open file, which the caller closes; or a negated errno. */
int descriptor_copy(pid_t tid, int fd);

/* How a call on a descriptor waits. Without pidfd_getfd only the thread itself can find all of it
 * out, which it can be made to do in a quiet stop. */
struct descriptor {
	int fd;
	bool may_ask;     /* the owner will call descriptor_ask */
	bool must_ask;    /* descriptor_describe is waiting for that */
	bool is_answered; /* until the owner clears it, the facts below are used again */

	mode_t type;    /* S_IFSOCK and so on; 0 if calls on it do not block */
	bool is_stream; /* a pipe, a terminal or a stream socket */
	short trouble;  /* POLLERR and POLLHUP */
	uint64_t receive_timeout_ns, send_timeout_ns;
};

/* Fills in the facts. False if it has set must_ask instead. */
bool descriptor_describe(struct descriptor *descriptor, pid_t tid, int fd);

/* Has the thread find out the rest. With no injection, the facts stay as /proc gave them. */
void descriptor_ask(struct descriptor *descriptor, struct injection *injection);
