#include "tracer/restart.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "tracer/descriptor.h"
#include "tracer/remainder.h"

enum timeout_form {
	UNTIMED,
	MILLISECONDS,
	TIMESPEC,
	RECEIVE_OPTION, /* of the socket in that argument */
	SEND_OPTION,
};

static const struct fragile_call {
	long number;
	enum timeout_form form;
	unsigned argument;
	int timed_out; /* its result then */
} fragile_calls[] = {
        {SYS_epoll_wait, MILLISECONDS, 3, 0},
        {SYS_epoll_pwait, MILLISECONDS, 3, 0},
        {SYS_epoll_pwait2, TIMESPEC, 3, 0},
        {SYS_rt_sigtimedwait, TIMESPEC, 2, -EAGAIN},
        {SYS_semop, UNTIMED, 0, 0},
        {SYS_semtimedop, TIMESPEC, 3, -EAGAIN},
        {SYS_io_getevents, TIMESPEC, 4, 0},
        {SYS_io_uring_enter, UNTIMED, 0, 0},
        {SYS_read, RECEIVE_OPTION, 0, -EAGAIN},
        {SYS_readv, RECEIVE_OPTION, 0, -EAGAIN},
        {SYS_recvfrom, RECEIVE_OPTION, 0, -EAGAIN},
        {SYS_recvmsg, RECEIVE_OPTION, 0, -EAGAIN},
        {SYS_recvmmsg, RECEIVE_OPTION, 0, -EAGAIN},
        {SYS_accept, RECEIVE_OPTION, 0, -EAGAIN},
        {SYS_accept4, RECEIVE_OPTION, 0, -EAGAIN},
        {SYS_write, SEND_OPTION, 0, -EAGAIN},
        {SYS_writev, SEND_OPTION, 0, -EAGAIN},
        {SYS_sendto, SEND_OPTION, 0, -EAGAIN},
        {SYS_sendmsg, SEND_OPTION, 0, -EAGAIN},
        {SYS_sendmmsg, SEND_OPTION, 0, -EAGAIN},
        {SYS_sendfile, SEND_OPTION, 0, -EAGAIN},
        {SYS_connect, SEND_OPTION, 0, -EINPROGRESS},
};

static uint64_t socket_timeout_ns(pid_t tid, int fd, int option)
{
	struct timeval timeout = {0};
	socklen_t size = sizeof(timeout);
	int copy = descriptor_copy(tid, fd);

	if (copy >= 0) {
		getsockopt(copy, SOL_SOCKET, option, &timeout, &size);
		close(copy);
	}
	return (uint64_t)timeout.tv_sec * NS_PER_S + (uint64_t)timeout.tv_usec * NS_PER_US;
}

/* 0 if there is none. */
static uint64_t timeout_ns(const struct fragile_call *call, const struct cpu *cpu,
                           const struct memory *memory, pid_t tid)
{
	uint64_t args[SYSCALL_ARGUMENTS];
	struct timespec time;

	cpu_syscall_arguments(cpu, args);
	uint64_t argument = args[call->argument];

	switch (call->form) {
	case MILLISECONDS:
		return (int)argument > 0 ? (uint32_t)argument * NS_PER_MS : 0;
	case TIMESPEC:
		if (!argument || !memory_read(memory, argument, &time, sizeof(time)) ||
		    time.tv_sec > INT32_MAX)
			return 0;
		return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
	case RECEIVE_OPTION:
		return socket_timeout_ns(tid, (int)argument, SO_RCVTIMEO);
	case SEND_OPTION:
		return socket_timeout_ns(tid, (int)argument, SO_SNDTIMEO);
	default:
		return 0;
	}
}

bool restart_mend(struct restart *restart, struct cpu *cpu, const struct memory *memory, pid_t tid,
                  int signal)
{
	const struct fragile_call *call = NULL;

	if (remainder_mend(&restart->remainder, cpu, memory, tid, signal)) {
		restart->deadline_ns = 0;
		return true;
	}
	if ((int64_t)cpu_result(cpu) == -EINTR)
		for (size_t i = 0; i < ARRAY_SIZE(fragile_calls); i++)
			if (fragile_calls[i].number == (long)cpu_syscall(cpu))
				call = &fragile_calls[i];
	if (!call) {
		if (!cpu_will_restart(cpu))
			restart->deadline_ns = 0;
		return false;
	}
	uint64_t now = clock_now_ns();

	cpu_result(cpu) = (uint64_t)RESTART_NO_HANDLER;
	if (!restart->deadline_ns) {
		uint64_t timeout = timeout_ns(call, cpu, memory, tid);

		restart->deadline_ns = timeout ? now + timeout : 0;
	} else if (now >= restart->deadline_ns) {
		cpu_result(cpu) = (uint64_t)(int64_t)call->timed_out;
		restart->deadline_ns = 0;
	}
	return true;
}
