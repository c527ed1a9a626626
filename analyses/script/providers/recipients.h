/* Who gets the signal that a system call sends. This is worked out at the call's entry, since by
 * its return a recipient may have handled the signal or be gone, and so may the sender. */
#pragma once
#include "engine/analysis.h"

struct recipient {
	pid_t pid, tid;
	bool ignores; /* it ignores the signal, so the kernel discards it */
};

typedef VEC(struct recipient) recipient_vec;

/* What a call asks for. The numbers are those of the sender's pid namespace. */
struct sending {
	int signal;    /* 0 if the call sends none */
	pid_t pid;     /* as kill() takes it, unless there is a tid; then 0 is for any process */
	pid_t tid;     /* or 0 */
	uint64_t info; /* the address of a siginfo_t that the sender has filled in, or 0 */
	bool by_descriptor; /* it is sent to a pidfd, so pid is in sonde's namespace */
};

struct sending sending_of(struct tracee *sender, const struct system_call *call);

/* Appends the recipients that the signal will reach. There are none if the call is going to
 * fail. */
void recipients_of(struct tracee *sender, const struct sending *sending, recipient_vec *out);
