#include "analyses/script/providers/recipients.h"

#include <limits.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "analyses/script/facts.h"
#include "tracer/proc/status.h"

struct sending sending_of(struct tracee *sender, const struct system_call *call)
{
	const uint64_t *args = call->args;
	pid_t first = (pid_t)args[0], second = (pid_t)args[1];
	struct sending sending = {.signal = second, .pid = first};
	bool is_valid = first > 0;

	switch (call->number) {
	case SYS_kill:
		is_valid = first != INT_MIN;
		break;
	case SYS_rt_sigqueueinfo:
		sending.info = args[2];
		is_valid = is_valid && sending.info;
		break;
	case SYS_tkill:
		sending = (struct sending){.signal = second, .tid = first};
		break;
	case SYS_tgkill:
	case SYS_rt_tgsigqueueinfo:
		sending = (struct sending){(int)args[2], first, second,
		                           call->number == SYS_tgkill ? 0 : args[3], false};
		is_valid = is_valid && second > 0 && (sending.info || call->number == SYS_tgkill);
		break;
	case SYS_pidfd_send_signal:
		sending.pid = (pid_t)proc_descriptor_number(tracee_tid(sender), first, "Pid:");
		sending.info = args[2];
		sending.by_descriptor = true;
		is_valid = sending.pid > 0;
		break;
	default:
		is_valid = false;
	}
	if (!is_valid || sending.signal < 0 || sending.signal >= NSIG)
		sending.signal = 0;
	return sending;
}

static pid_t thread_numbered(pid_t pid, pid_t number)
{
	pid_vec threads = {0};
	struct status status;
	pid_t found = 0;

	status_threads(pid, &threads);
	vec_foreach (tid, &threads)
		if (!found && status_read(*tid, &status) && status.own_tid == number)
			found = *tid;
	vec_free(&threads);
	return found;
}

/* Translates a thread's number from the sender's pid namespace to sonde's. Returns 0 if there is no
 * such thread. */
static pid_t our_number(struct tracee *sender, pid_t number)
{
	ino_t namespace = proc_namespace(tracee_tid(sender), "ns/pid");
	pid_vec processes = {0};

	if (!number || namespace == proc_namespace(getpid(), "ns/pid"))
		return number;
	pid_t found = thread_numbered(tracee_pid(sender), number);

	if (!found)
		proc_list_processes(&processes);
	vec_foreach (pid, &processes)
		if (!found && proc_namespace(*pid, "ns/pid") == namespace)
			found = thread_numbered(*pid, number);
	vec_free(&processes);
	return found;
}

/* Whether the sender has the permission that kill(2) requires. */
static bool may_signal(pid_t sender, pid_t tid, int signal)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, sender};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
	uint64_t real = facts_process(tid, VM_FACT_UID), saved = facts_process(tid, VM_FACT_SUID);

	for (enum vm_process_fact fact = VM_FACT_UID; fact <= VM_FACT_EUID; fact++) {
		uint64_t uid = facts_process(sender, fact);

		if (uid == real || uid == saved)
			return true;
	}
	syscall(SYS_capget, &header, sets);
	return sets[0].effective & CAP_TO_MASK(CAP_KILL) ||
	       (signal == SIGCONT && getsid(sender) == getsid(tid));
}

/* A thread may send a siginfo_t that claims to come from the kernel or from kill() only to
 * itself. */
static bool may_send_info(struct tracee *sender, pid_t tid, const struct sending *sending)
{
	siginfo_t info;
	size_t size = offsetof(siginfo_t, si_code) + sizeof(info.si_code);

	return tracee_read(sender, sending->info, &info, size) == size &&
	       (tid == tracee_tid(sender) || (info.si_code < 0 && info.si_code != SI_TKILL));
}

/* Appends the thread if the signal will reach it. It must belong to the process pid, unless that is
 * 0. */
static void consider(struct tracee *sender, const struct sending *sending, pid_t pid, pid_t tid,
                     recipient_vec *out)
{
	uint64_t bit = UINT64_C(1) << (sending->signal - 1);
	int signal = sending->signal;
	struct status status;

	if (!status_read(tid, &status) || (pid && status.pid != pid) ||
	    (sending->info && !may_send_info(sender, tid, sending)) ||
	    (status.pid != tracee_pid(sender) && !may_signal(tracee_tid(sender), tid, signal)))
		return;
	bool harmless = signal == SIGCHLD || signal == SIGCONT || signal == SIGURG ||
	                signal == SIGWINCH; /* to a process that does not catch it */
	bool ignores = status.ignored & bit || (harmless && !(status.caught & bit));

	vec_push(out, (struct recipient){status.pid, tid, ignores && !(status.blocked & bit)});
}

/* Whether kill(-1, ...) reaches the process. It spares the sender and init. */
static bool is_among_all(struct tracee *sender, pid_t pid)
{
	ino_t namespace = proc_namespace(tracee_tid(sender), "ns/pid");
	struct status status;

	if (pid == tracee_pid(sender))
		return false;
	if (namespace == proc_namespace(getpid(), "ns/pid"))
		return pid > 1;
	return proc_namespace(pid, "ns/pid") == namespace && status_read(pid, &status) &&
	       status.own_tid > 1;
}

static void consider_group(struct tracee *sender, const struct sending *sending, recipient_vec *out)
{
	pid_t group =
	        sending->pid ? our_number(sender, -sending->pid) : getpgid(tracee_pid(sender));
	pid_vec processes = {0};

	proc_list_processes(&processes);
	vec_foreach (pid, &processes)
		if (sending->pid == -1 ? is_among_all(sender, *pid)
		                       : group && getpgid(*pid) == group)
			consider(sender, sending, 0, *pid, out);
	vec_free(&processes);
}

void recipients_of(struct tracee *sender, const struct sending *sending, recipient_vec *out)
{
	if (sending->by_descriptor)
		consider(sender, sending, 0, sending->pid, out);
	else if (sending->tid)
		consider(sender, sending, our_number(sender, sending->pid),
		         our_number(sender, sending->tid), out);
	else if (sending->pid > 0)
		consider(sender, sending, 0, our_number(sender, sending->pid), out);
	else
		consider_group(sender, sending, out);
}
