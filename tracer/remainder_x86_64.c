#include "tracer/remainder.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "tracer/status.h"
#include "tracer/stops.h"
#include "tracer/stubs.h"

enum {
	MOST_PIECES = 8, /* the copy goes on a stack that may be a goroutine's */
};

/* On the thread's stack, under the red zone. */
struct stub_frame {
	uint64_t done, rsi, rdx, rip;
	uint64_t number;
	struct msghdr message;
	struct iovec pieces[MOST_PIECES];
};

__asm__(".pushsection .rodata\n"
        ".globl remainder_stub; .hidden remainder_stub\n"
        "remainder_stub:\n"
        "	syscall\n"
        "	test %rax, %rax; jns 1f; xor %eax, %eax\n" /* an error leaves what was done */
        "1:	pop %rcx; add %rcx, %rax\n"
        "	pop %rsi; pop %rdx; pop %rcx\n"
        "	push %r11; popf\n"
        "	lea 320(%rsp), %rsp\n"
        "	jmp *%rcx\n"
        "	.org remainder_stub + 32\n"
        ".popsection");
_Static_assert(sizeof(struct stub_frame) - offsetof(struct stub_frame, number) + RED_ZONE_SIZE ==
                       320,
               "the stub drops that many bytes");

/* Does what the rest of the stub would. */
static void leave_stub(uint64_t stub, struct cpu *cpu, const struct memory *memory)
{
	struct user_regs_struct *r = &cpu->regs;
	int64_t result = r->rip == stub || cpu_will_restart(cpu) ? -EINTR : (int64_t)r->rax;
	struct stub_frame frame;

	if (!memory_read(memory, r->rsp, &frame, sizeof(frame)))
		return;
	r->rax = frame.done + (result > 0 ? (uint64_t)result : 0);
	r->orig_rax =
	        result > 0 || result == -EINTR ? frame.number : UINT64_MAX; /* or it is over */
	r->rsi = frame.rsi;
	r->rdx = frame.rdx;
	r->rip = r->rcx = frame.rip;
	r->rsp += sizeof(frame) + RED_ZONE_SIZE;
}

/* Copies the pieces of a vector that lie past its first `done` bytes. Returns how many. */
static size_t pieces_left(const struct memory *memory, uint64_t addr, size_t count, uint64_t done,
                          struct iovec *out)
{
	struct iovec all[IOV_MAX];
	size_t first = 0;

	if (count > IOV_MAX || !memory_read(memory, addr, all, count * sizeof(*all)))
		return 0;
	for (; first < count && done >= all[first].iov_len; first++)
		done -= all[first].iov_len;
	if (first == count || count - first > MOST_PIECES)
		return 0;
	memcpy(out, &all[first], (count - first) * sizeof(*out));
	*out = (struct iovec){(void *)((uintptr_t)out->iov_base + done), out->iov_len - done};
	return count - first;
}

/* Sets the arguments for what is left, given a frame at r->rsp. False if nothing is. */
static bool aim_at_rest(struct user_regs_struct *r, struct stub_frame *frame,
                        const struct memory *memory)
{
	uint64_t pieces = r->rsp + offsetof(struct stub_frame, pieces);
	struct msghdr message;

	switch (r->orig_rax) {
	case SYS_recvfrom:
		if ((r->r10 & (MSG_WAITALL | MSG_PEEK | MSG_OOB | MSG_DONTWAIT)) != MSG_WAITALL)
			return false;
		break;
	case SYS_sendto:
		if (r->r10 & ~(uint64_t)(MSG_NOSIGNAL | MSG_MORE))
			return false;
		break;
	case SYS_write:
		break;
	case SYS_writev:
		r->rdx = pieces_left(memory, r->rsi, r->rdx, frame->done, frame->pieces);
		r->rsi = pieces;
		return r->rdx;
	case SYS_sendmsg: /* its control data went with the first bytes */
		if ((r->rdx & ~(uint64_t)(MSG_NOSIGNAL | MSG_MORE)) ||
		    !memory_read(memory, r->rsi, &message, sizeof(message)))
			return false;
		frame->message.msg_iov = (void *)pieces;
		frame->message.msg_iovlen =
		        pieces_left(memory, (uintptr_t)message.msg_iov, message.msg_iovlen,
		                    frame->done, frame->pieces);
		r->rsi = r->rsp + offsetof(struct stub_frame, message);
		return frame->message.msg_iovlen;
	default:
		return false;
	}
	r->rsi += frame->done;
	r->rdx -= frame->done;
	return frame->done < frame->rdx;
}

/* Whether only a signal can have made the call give up. */
static bool would_have_waited(struct descriptor *descriptor, pid_t tid, int fd, bool receiving)
{
	if (!descriptor_describe(descriptor, tid, fd) || !descriptor->is_stream)
		return false;
	return receiving ? !descriptor->receive_timeout_ns && !(descriptor->trouble & POLLERR)
	                 : !descriptor->send_timeout_ns && !descriptor->trouble;
}

static bool handler_will_run(pid_t tid, int signal)
{
	struct status status;

	return !status_read(tid, &status) ||
	       (((status.pending & ~status.blocked) | (signal ? SIGNAL_BIT(signal) : 0)) &
	        status.caught);
}

static uint64_t enter_stub(struct descriptor *descriptor, struct cpu *cpu,
                           const struct memory *memory, pid_t tid, int signal)
{
	struct user_regs_struct r = cpu->regs;
	struct stub_frame frame = {
	        .done = r.rax, .rsi = r.rsi, .rdx = r.rdx, .rip = r.rip, .number = r.orig_rax};

	r.rsp -= RED_ZONE_SIZE + sizeof(frame);
	if ((int64_t)r.rax <= 0 || r.rcx != r.rip || !aim_at_rest(&r, &frame, memory) ||
	    !would_have_waited(descriptor, tid, (int)r.rdi, r.orig_rax == SYS_recvfrom) ||
	    handler_will_run(tid, signal))
		return 0;
	uint64_t stub = stubs_plant(STUB_TRANSFER, memory, tid);

	if (!stub || !memory_write_as(memory, tid, r.rsp, &frame, sizeof(frame)))
		return 0;
	r.rip = stub + SYSCALL_SIZE;
	r.rax = (uint64_t)RESTART_NO_HANDLER;
	cpu->regs = r;
	return stub;
}

bool remainder_mend(uint64_t *stub, struct descriptor *descriptor, struct cpu *cpu,
                    const struct memory *memory, pid_t tid, int signal)
{
	bool inside = *stub && (cpu_pc(cpu) == *stub || cpu_pc(cpu) == *stub + SYSCALL_SIZE);

	if (inside)
		leave_stub(*stub, cpu, memory);
	*stub = enter_stub(descriptor, cpu, memory, tid, signal);
	return inside || *stub;
}
