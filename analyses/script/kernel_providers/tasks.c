/* proc and sched. Their routines use d/library/events.d. */
#include "analyses/script/kernel_providers/events.h"

#define FIRST_RUN ENTRY("schedule_tail", "")
/* The second argument says whether the thread is the last. It still has its memory and files. */
#define THREAD_EXIT ENTRY("taskstats_exit", "task_struct -")
#define SIGNAL_SENT TRACEPOINT("signal_generate", "- kernel_siginfo task_struct - -")
#define SIGNAL_INFO "xlate <siginfo_t *> ((struct `kernel_siginfo *)arg1)"

static const struct kernel_event_row proc_events[] = {
        EVENT("create", "xlate <psinfo_t *> ((struct `task_struct *)arg0)",
              FIRES(FORK, "{ if (__is_leader[__site(1)]) __fire(__site(1)); }")),
        EVENT("lwp-create", THREAD_AND_PROCESS, FIRES(FORK, "__fire(__site(1))")),
        EVENT("start", "", FIRES(FIRST_RUN, "{ if (__is_leader[curthread]) __fire(); }")),
        EVENT("lwp-start", "", FIRES(FIRST_RUN, "__fire()")),
        EVENT("exec", "stringof((char *)arg0)",
              FIRES(ENTRY("alloc_bprm", "- filename"),
                    "__fire(((struct `filename *)__site(1))->name)")),
        EVENT("exec-failure", "(int)arg0",
              FIRES(SYSTEM_CALL_EXIT,
                    "{ if (__has_failed && __is_exec_call[__ending_call]) __fire(__error); }")),
        EVENT("exec-success", "", FIRES(TRACEPOINT("sched_process_exec", ""), "__fire()")),
        EVENT("lwp-exit", "", FIRES(THREAD_EXIT, "__fire(0)")),
        EVENT("exit", "(int)arg0;(int)arg1",
              FIRES(THREAD_EXIT, "{ if ((int)__site(1)) __fire_exit; }")),
        EVENT("fault", "(int)arg0;" SIGNAL_INFO,
              FIRES(SIGNAL_SENT, "{ if (__site(2) == curthread && __is_fault[__site(1)]) "
                                 "__fire(__fault_code[__site(1)], __site(1)); }")),
        EVENT("signal-send", THREAD_AND_PROCESS ";(int)arg2",
              FIRES(SIGNAL_SENT, "__fire(__site(2), __site(2), (int)__site(0))")),
        EVENT("signal-discard", THREAD_AND_PROCESS ";(int)arg2",
              FIRES(SIGNAL_SENT, "{ if ((int)__site(4) == `TRACE_SIGNAL_IGNORED) "
                                 "__fire(__site(2), __site(2), (int)__site(0)); }")),
        EVENT("signal-handle", "(int)arg0;" SIGNAL_INFO ";(void (*)(void))arg2",
              FIRES(TRACEPOINT("signal_deliver", "- kernel_siginfo k_sigaction"),
                    "__fire((int)__site(0), __site(1), "
                    "((struct `k_sigaction *)__site(2))->sa.sa_handler)")),
        EVENT("signal-clear", "(int)arg0",
              FIRES(SYSTEM_CALL_EXIT, "{ if (__returned > 0 && __is_sigwait_call[__ending_call]) "
                                      "__fire(__returned); }")),
};

const struct event_provider kernel_proc_provider = {
        EVENT_PROVIDER("proc", KERNEL_PROC_IDS, proc_events)};

#define WOKEN TRACEPOINT("sched_wakeup", "task_struct")
#define CREATED TRACEPOINT("sched_wakeup_new", "task_struct")
#define MIGRATION TRACEPOINT("sched_migrate_task", "task_struct -")
#define YIELD_ENTRY ENTRY("do_sched_yield", "")
#define YIELD_RETURN RETURN("do_sched_yield", "")
#define ON_QUEUE THREAD_AND_PROCESS ";xlate <cpuinfo_t *> ((processorid_t)arg2)"

#define JOINS "{ if (__joins_queue[__site(0)]) __fire(__site(0), __site(0), __cpu_of[__site(0)]); }"
#define NOTE_JOINING                                                                               \
	"{ if (__joins_queue[__site(0)]) __queues[__site(0)] = __cpu_of[__site(0)] + 1; }"
#define QUEUE_NOTES                                                                                \
	AFTER(WOKEN, NOTE_JOINING, ANY_TASK), AFTER(CREATED, NOTE_JOINING, ANY_TASK),              \
	        AFTER(MIGRATION,                                                                   \
	              "{ if (__queues[__site(0)]) __queues[__site(0)] = (int)__site(1) + 1; }",    \
	              ANY_TASK),                                                                   \
	        AFTER(SWITCH,                                                                      \
	              "{ __queues[__site(2)] = 0; "                                                \
	              "if (__traces[curthread] && __is_preempted) __queues[curthread] = cpu + 1; " \
	              "}",                                                                         \
	              ANY_TASK)

#define PRIORITY_CHANGE(function)                                                                  \
	FIRES(ENTRY(function, "rq task_struct -"),                                                 \
	      "{ if (__traces[__site(1)] && ((struct `task_struct *)__site(1))->prio != "          \
	      "(int)__site(2)) __fire(__site(1), __site(1), "                                      \
	      "((struct `task_struct *)__site(1))->prio - 100, (int)__site(2) - 100); }",          \
	      ANY_TASK)

/* Those that share a site fire in this order. */
static const struct kernel_event_row sched_events[] = {
        EVENT("sleep", "", FIRES(SWITCH, "{ if (__falls_asleep) __fire(); }")),
        EVENT("preempt", "", FIRES(SWITCH, "{ if (__is_preempted) __fire(); }")),
        EVENT("dequeue", ON_QUEUE,
              FIRES(SWITCH, "{ if (__queues[__site(2)]) __fire(__site(2), __site(2), cpu); }",
                    ANY_TASK),
              FIRES(MIGRATION,
                    "{ if (__queues[__site(0)]) "
                    "__fire(__site(0), __site(0), __queues[__site(0)] - 1); }",
                    ANY_TASK),
              QUEUE_NOTES),
        EVENT("enqueue", ON_QUEUE ";(int)arg3", FIRES(WOKEN, JOINS, ANY_TASK),
              FIRES(CREATED, JOINS, ANY_TASK),
              FIRES(SWITCH, "{ if (__is_preempted) __fire(curthread, curthread, cpu); }"),
              FIRES(MIGRATION,
                    "{ if (__queues[__site(0)]) __fire(__site(0), __site(0), (int)__site(1)); }",
                    ANY_TASK),
              QUEUE_NOTES),
        EVENT("off-cpu", THREAD_AND_PROCESS, FIRES(SWITCH, "__fire(__site(2), __site(2))")),
        EVENT("on-cpu", "", FIRES(ENTRY("finish_task_switch", ""), "__fire()")),
        EVENT("remain-cpu", "", BEFORE(YIELD_ENTRY, "self->__switches_at_yield = __switches"),
              FIRES(YIELD_RETURN, "{ if (self->__switches_at_yield == __switches) __fire(); }")),
        EVENT("wakeup", THREAD_AND_PROCESS,
              FIRES(TRACEPOINT("sched_waking", "task_struct"),
                    "{ if (__traces[curthread] || __traces[__site(0)]) "
                    "__fire(__site(0), __site(0)); }",
                    ANY_TASK)),
        EVENT("surrender", THREAD_AND_PROCESS,
              FIRES(ENTRY("resched_curr", "rq"),
                    "{ this->__running = ((struct `rq *)__site(0))->curr; "
                    "if (!__is_idle[this->__running] && __traces[this->__running]) "
                    "__fire(this->__running, this->__running); }",
                    ANY_TASK)),
        EVENT("tick", THREAD_AND_PROCESS,
              FIRES(ENTRY("account_process_tick", ""),
                    "{ if (!__is_idle[curthread]) __fire(curthread, curthread); }")),
        EVENT("change-pri", THREAD_AND_PROCESS ";(int)arg2", PRIORITY_CHANGE("prio_changed_fair"),
              PRIORITY_CHANGE("prio_changed_rt")),
};

const struct event_provider sched_provider = {
        EVENT_PROVIDER("sched", SCHED_IDS, sched_events),
        .absent = "cpucaps-sleep cpucaps-wakeup schedctl-nopreempt schedctl-preempt schedctl-yield",
        .remedy = "the nearest are sched:::preempt and fbt::throttle_cfs_rq:entry"};
