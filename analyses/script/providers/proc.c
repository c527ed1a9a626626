/* proc: the lives of processes and threads, and their signals. */
#include <sys/syscall.h>
#include <sys/wait.h>

#include "analyses/script/firing.h"
#include "analyses/script/provider.h"
#include "analyses/script/providers/recipients.h"
#include "base/macros.h"

enum event {
	CREATE,
	START,
	EXEC,
	EXEC_FAILURE,
	EXEC_SUCCESS,
	EXIT,
	LWP_START,
	LWP_EXIT,
	SIGNAL_SEND,
	SIGNAL_HANDLE,
	SIGNAL_DISCARD,
	SIGNAL_CLEAR
};

#define THREAD_AND_PROCESS "xlate <lwpsinfo_t *> ((lwpid_t)arg0);xlate <psinfo_t *> ((pid_t)arg1)"

static const struct {
	const char *name, *arguments;
	enum probe_source source;
} events[] = {
        [CREATE] = {"create", "xlate <psinfo_t *> ((pid_t)arg0)", SOURCE_DAEMON},
        [START] = {"start", "", SOURCE_DAEMON},
        [EXEC] = {"exec", "copyinstr(arg0)", SOURCE_SYSTEM_CALLS},
        [EXEC_FAILURE] = {"exec-failure", "(int)arg0", SOURCE_SYSTEM_CALLS},
        [EXEC_SUCCESS] = {"exec-success", "", SOURCE_DAEMON},
        [EXIT] = {"exit", "(int)arg0;(int)arg1", SOURCE_DAEMON},
        [LWP_START] = {"lwp-start", "", SOURCE_DAEMON},
        [LWP_EXIT] = {"lwp-exit", "", SOURCE_DAEMON},
        [SIGNAL_SEND] = {"signal-send", THREAD_AND_PROCESS ";(int)arg2", SOURCE_SYSTEM_CALLS},
        [SIGNAL_DISCARD] = {"signal-discard", THREAD_AND_PROCESS ";(int)arg2", SOURCE_SYSTEM_CALLS},
        [SIGNAL_CLEAR] = {"signal-clear", "(int)arg0", SOURCE_SYSTEM_CALLS},
        [SIGNAL_HANDLE] = {"signal-handle", "(int)arg0;xlate <siginfo_t *> ((int)arg0)",
                           SOURCE_DAEMON},
};

static void offer(struct search *search)
{
	for (uint32_t i = 0; i < ARRAY_SIZE(events); i++)
		search_offer_event(search, &(struct probe){.id = PROC_IDS + i,
		                                           .names = {NULL, "", "", events[i].name},
		                                           .source = events[i].source});
}

static const char *arguments(const struct probe *probe)
{
	return events[probe->id - PROC_IDS].arguments;
}

static void fire(struct firing *firing, enum event event, const uint64_t values[FIRING_ARGUMENTS])
{
	firing_fire(firing, firing_probe(firing, PROC_IDS + event), values);
}

static void fire_sent(struct firing *firing, struct recipient recipient, int signal)
{
	const uint64_t *values =
	        FIRING((uint64_t)recipient.tid, (uint64_t)recipient.pid, (uint64_t)signal);

	fire(firing, SIGNAL_SEND, values);
	if (recipient.ignores)
		fire(firing, SIGNAL_DISCARD, values);
}

/* If a call succeeds although no recipient was foreseen, the probe fires at its return. */
static void fire_sending(struct firing *firing, const struct system_call *call)
{
	const struct sending sending = sending_of(firing->tracee, call);
	bool *unforeseen = &firing_notes(firing)->is_sending_unforeseen;
	recipient_vec recipients = {0};

	if (!sending.signal)
		return;
	if (call->returning) {
		if (*unforeseen && !call->result)
			fire_sent(firing,
			          (struct recipient){sending.pid,
			                             sending.tid ? sending.tid : sending.pid,
			                             false},
			          sending.signal);
		return;
	}
	recipients_of(firing->tracee, &sending, &recipients);
	vec_foreach (recipient, &recipients)
		fire_sent(firing, *recipient, sending.signal);
	*unforeseen = !recipients.count && !firing->overridden;
	vec_free(&recipients);
}

/* The calls that fire these are rare, and most need a look at other processes. */
static void plan_calls(const struct call_planning *planning)
{
	static const long sending[] = {SYS_kill,
	                               SYS_tkill,
	                               SYS_tgkill,
	                               SYS_rt_sigqueueinfo,
	                               SYS_rt_tgsigqueueinfo,
	                               SYS_pidfd_send_signal};
	struct call_set *stopped = &planning->wishes->stopped.always;

	call_set_add(stopped, SYS_execve);
	call_set_add(stopped, SYS_execveat);
	if (probes_by_id(planning->probes, PROC_IDS + SIGNAL_CLEAR))
		call_set_add(stopped, SYS_rt_sigtimedwait);
	if (probes_by_id(planning->probes, PROC_IDS + SIGNAL_SEND) ||
	    probes_by_id(planning->probes, PROC_IDS + SIGNAL_DISCARD))
		for (size_t i = 0; i < ARRAY_SIZE(sending); i++)
			call_set_add(stopped, (uint64_t)sending[i]);
}

static void system_call(struct firing *firing, const struct system_call *call)
{
	bool executes = call->number == SYS_execve || call->number == SYS_execveat;
	uint64_t result = call->returning && call->result > 0 ? (uint64_t)call->result : 0;

	if (executes && !call->returning)
		fire(firing, EXEC, FIRING(call->args[call->number == SYS_execveat]));
	else if (executes && system_call_failed(call->result))
		fire(firing, EXEC_FAILURE, FIRING((uint64_t)-call->result));
	else if (result && call->number == SYS_rt_sigtimedwait)
		fire(firing, SIGNAL_CLEAR, FIRING(result));
	else if (firing_probe(firing, PROC_IDS + SIGNAL_SEND) ||
	         firing_probe(firing, PROC_IDS + SIGNAL_DISCARD))
		fire_sending(firing, call);
}

static void on_signal(struct firing *firing, const siginfo_t *info)
{
	fire(firing, SIGNAL_HANDLE,
	     FIRING((uint64_t)info->si_signo, 0, 0, (uint64_t)info->si_code, (uint64_t)info->si_pid,
	            info->si_uid, (uintptr_t)info->si_addr));
}

static void fire_exit(struct firing *firing, int status)
{
	if (WIFEXITED(status))
		fire(firing, EXIT, FIRING(CLD_EXITED, (uint64_t)WEXITSTATUS(status)));
	else
		fire(firing, EXIT,
		     FIRING(WCOREDUMP(status) ? CLD_DUMPED : CLD_KILLED,
		            (uint64_t)WTERMSIG(status)));
}

static void life(struct firing *firing, enum life_event event, long detail)
{
	if (event == LIFE_FORKED)
		fire(firing, CREATE, FIRING((uint64_t)detail));
	if (event == LIFE_EXECUTED)
		fire(firing, EXEC_SUCCESS, FIRING(0));
	if (event == LIFE_THREAD_STARTED &&
	    tracee_pid(firing->tracee) == tracee_tid(firing->tracee))
		fire(firing, START, FIRING(0));
	if (event == LIFE_THREAD_STARTED)
		fire(firing, LWP_START, FIRING(0));
	if (event == LIFE_THREAD_ENDING)
		fire(firing, LWP_EXIT, FIRING(0));
	if (event == LIFE_PROCESS_ENDING)
		fire_exit(firing, (int)detail);
}

const struct provider proc_provider = {.name = "proc",
                                       .offer = offer,
                                       .arguments = arguments,
                                       .plan_calls = plan_calls,
                                       .system_call = system_call,
                                       .signal = on_signal,
                                       .life = life};
