#include "tracer/restart/partial_call.h"

#include <errno.h>
#include <limits.h>
#include <linux/major.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#include "base/macros.h"
#include "tracer/proc/status.h"
#include "tracer/restart/stubs.h"
#include "tracer/stops.h"

enum {
	STUB_SIZE = 32,
	MOST_PIECES = 8,            /* the copy goes on a stack that may be a goroutine's */
	LARGEST_COUNT = 0x7ffff000, /* that the kernel ever returns */
	GENERATED_BLOCK = 64, /* zeros and random bytes are cut short only at multiples of this */
};

/* On the thread's stack, under the red zone. */
struct stub_frame {
	uint64_t done, rdi, rsi, rdx, r10, r8, rip;
	uint64_t number;
	struct msghdr message;
	struct iovec pieces[MOST_PIECES];
};

__asm__(".pushsection .rodata\n"
        ".globl partial_call_stub; .hidden partial_call_stub\n"
        "partial_call_stub:\n"
        "	syscall\n"
        "	cltd; not %edx; and %edx, %eax\n" /* an error counts as 0 more bytes */
        "	pop %rcx; add %rcx, %rax\n"
        "	pop %rdi; pop %rsi; pop %rdx; pop %r10; pop %r8; pop %rcx\n"
        "	push %r11; popf\n"
        "	lea 320(%rsp), %rsp\n"
        "	jmp *%rcx\n"
        "	.org partial_call_stub + 32\n"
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
	/* After an error or the end of the file, the call is over and must not be continued. */
	r->orig_rax = result > 0 || result == -EINTR ? frame.number : UINT64_MAX;
	r->rdi = frame.rdi;
	r->rsi = frame.rsi;
	r->rdx = frame.rdx;
	r->r10 = frame.r10;
	r->r8 = frame.r8;
	r->rip = r->rcx = frame.rip;
	r->rsp += sizeof(frame) + RED_ZONE_SIZE;
}

/* Copies the pieces of a vector that lie past its first `done` bytes. Returns how many. Those that
 * do not fit have their turn when the stub's call returns, which is a stop. */
static size_t pieces_left(const struct memory *memory, uint64_t addr, size_t count, uint64_t done,
                          struct iovec *out)
{
	struct iovec all[IOV_MAX];
	size_t first = 0;

	if (count > IOV_MAX || !memory_read(memory, addr, all, count * sizeof(*all)))
		return 0;
	for (; first < count && done >= all[first].iov_len; first++)
		done -= all[first].iov_len;
	if (first == count)
		return 0;
	count = MIN_OF(count, first + MOST_PIECES);
	memcpy(out, &all[first], (count - first) * sizeof(*out));
	*out = (struct iovec){(void *)((uintptr_t)out->iov_base + done), out->iov_len - done};
	return count - first;
}

/* Reduces *count to what the call had left to transfer. False if that is nothing. */
static bool count_rest(unsigned long long *count, uint64_t done)
{
	uint64_t whole = MIN_OF(*count, (uint64_t)LARGEST_COUNT);

	*count = whole - done;
	return done < whole;
}

static bool waits_for_all(uint64_t flags)
{
	return (flags & (MSG_WAITALL | MSG_PEEK | MSG_OOB | MSG_DONTWAIT | MSG_ERRQUEUE)) ==
	       MSG_WAITALL;
}

static bool sends_plainly(uint64_t flags)
{
	return !(flags & ~(uint64_t)(MSG_NOSIGNAL | MSG_MORE));
}

/* Sets the arguments for what is left, given a frame at r->rsp. False if nothing is. */
static bool aim_at_rest(struct user_regs_struct *r, struct stub_frame *frame,
                        const struct memory *memory)
{
	uint64_t pieces = r->rsp + offsetof(struct stub_frame, pieces);
	struct msghdr message;

	switch (r->orig_rax) {
	case SYS_recvfrom:
		if (!waits_for_all(r->r10))
			return false;
		break;
	case SYS_sendto:
		if (!sends_plainly(r->r10))
			return false;
		break;
	case SYS_write:
		break;
	case SYS_read:
	case SYS_pread64:
		if (frame->done % GENERATED_BLOCK)
			return false;
		break;
	case SYS_getrandom:
		r->rdi += frame->done;
		return count_rest(&r->rsi, frame->done);
	case SYS_sendfile: /* the kernel has moved the offsets on */
		return count_rest(&r->r10, frame->done);
	case SYS_copy_file_range:
		return count_rest(&r->r8, frame->done);
	case SYS_readv:
	case SYS_preadv:
	case SYS_preadv2:
	case SYS_writev:
		r->rdx = pieces_left(memory, r->rsi, r->rdx, frame->done, frame->pieces);
		r->rsi = pieces;
		return r->rdx;
	case SYS_recvmsg: /* control data that came with the rest would be lost */
	case SYS_sendmsg: /* its control data went with the first bytes */
		if (!(r->orig_rax == SYS_recvmsg ? waits_for_all : sends_plainly)(r->rdx) ||
		    !memory_read(memory, r->rsi, &message, sizeof(message)) ||
		    (r->orig_rax == SYS_recvmsg && message.msg_control))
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
	return count_rest(&r->rdx, frame->done);
}

/* Whether only a signal can have made the call give up. */
static bool would_have_waited(struct descriptor *descriptor, pid_t tid, int fd, bool receiving)
{
	if (!descriptor_describe(descriptor, tid, fd) || !descriptor->is_stream)
		return false;
	return receiving ? !descriptor->receive_timeout_ns && !(descriptor->poll_errors & POLLERR)
	                 : !descriptor->send_timeout_ns && !descriptor->poll_errors;
}

static struct stat file_of(pid_t tid, int fd)
{
	struct stat file;

	return stat(proc_descriptor_path(tid, fd).text, &file) ? (struct stat){0} : file;
}

/* /dev/zero, /dev/full, /dev/random or /dev/urandom. */
static bool is_endless(struct stat file)
{
	unsigned device = minor(file.st_rdev);

	return S_ISCHR(file.st_mode) && major(file.st_rdev) == MEM_MAJOR &&
	       (device == 5 || (device >= 7 && device <= 9));
}

/* Whether continuing the call gives the same result as if nothing had stopped it. For a copy that
 * has reached the end of its file, it does: the rest transfers nothing. */
static bool may_continue(struct descriptor *descriptor, pid_t tid, uint64_t call, int fd)
{
	switch (call) {
	case SYS_getrandom:
	case SYS_copy_file_range:
		return true;
	case SYS_read:
	case SYS_pread64:
	case SYS_readv:
	case SYS_preadv:
	case SYS_preadv2:
		return is_endless(file_of(tid, fd));
	case SYS_sendfile: {
		mode_t mode = file_of(tid, fd).st_mode;

		return S_ISSOCK(mode) ? would_have_waited(descriptor, tid, fd, false)
		                      : S_ISREG(mode);
	}
	default:
		return would_have_waited(descriptor, tid, fd,
		                         call == SYS_recvfrom || call == SYS_recvmsg);
	}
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
	struct stub_frame frame = {.done = r.rax,
	                           .rdi = r.rdi,
	                           .rsi = r.rsi,
	                           .rdx = r.rdx,
	                           .r10 = r.r10,
	                           .r8 = r.r8,
	                           .rip = r.rip,
	                           .number = r.orig_rax};

	r.rsp -= RED_ZONE_SIZE + sizeof(frame);
	if ((int64_t)r.rax <= 0 || r.rcx != r.rip || !aim_at_rest(&r, &frame, memory) ||
	    !may_continue(descriptor, tid, r.orig_rax, (int)frame.rdi) ||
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

bool partial_call_leave(uint64_t stub, struct cpu *cpu, const struct memory *memory)
{
	bool inside = stub && (cpu_pc(cpu) == stub || cpu_pc(cpu) == stub + SYSCALL_SIZE);

	if (inside)
		leave_stub(stub, cpu, memory);
	return inside;
}

void partial_call_see_through(pid_t tid, uint64_t *pc, uint64_t *sp)
{
	extern const uint8_t partial_call_stub[STUB_SIZE] __attribute__((visibility("hidden")));
	uint8_t code[STUB_SIZE];
	struct stub_frame frame;

	if (memory_peek(tid, *pc - SYSCALL_SIZE, code, sizeof(code)) == sizeof(code) &&
	    !memcmp(code, partial_call_stub, sizeof(code)) &&
	    memory_peek(tid, *sp, &frame, sizeof(frame)) == sizeof(frame)) {
		*pc = frame.rip;
		*sp += sizeof(frame) + RED_ZONE_SIZE;
	}
}

bool partial_call_mend(uint64_t *stub, struct descriptor *descriptor, struct cpu *cpu,
                       const struct memory *memory, pid_t tid, int signal)
{
	bool was_inside = partial_call_leave(*stub, cpu, memory);

	*stub = enter_stub(descriptor, cpu, memory, tid, signal);
	return was_inside || *stub;
}
