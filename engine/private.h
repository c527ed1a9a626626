/* The engine's insides. All of it belongs to the ptrace thread, unless a comment says otherwise.
 *
 * pump.c takes each stop and deals with it at once. What takes longer, or needs every thread of an
 * address space stopped, becomes an errand of that space. Jobs, and the steps of errands, run one
 * at a time from the top of the loop. None waits for long, and they keep the pump going meanwhile.
 */
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/patch/delivery.h"
#include "breakpoints/patch/leave_probe.h"
#include "breakpoints/patch/patch_set.h"
#include "engine/costs/costs.h"
#include "engine/engine.h"
#include "engine/concerns/saved_contexts.h"
#include "tracer/cpu.h"
#include "tracer/filters.h"
#include "tracer/inject.h"
#include "tracer/proc/process.h"
#include "tracer/restart/restart.h"
#include "tracer/stop_finder.h"

typedef VEC(struct tracee *) tracee_vec;

/* A fault in a moved instruction, whose handler has not returned yet. */
struct fault {
	uint64_t pc, sp;
	bool after_hooks;
	bool in_handler; /* and so `altstack` is known */
	stack_t altstack;
};

struct tracee {
	pid_t tid;
	struct process *process;
	struct engine_block *block;
	uint64_t slot; /* 0 until its space has an agent */

	struct cpu cpu; /* see tracee_cpu */
	bool stopped, has_cpu, cpu_changed;

	bool held;            /* in a quiet stop, outside our code, until nothing wants it so */
	bool group_stopped;   /* as of its last quiet stop */
	bool owes_group_stop; /* it was let run in spite of one, to get out of our code */
	bool visited, is_parking;
	bool is_awaited_by_tick; /* see ticks_interrupt */
	unsigned awaited_errand; /* it is held until that one is done */
	unsigned steps;          /* moved instructions run forward for one signal or one hold */

	uint64_t
	        passed_over_sp; /* if it counts as held though it has not stopped: see hold_all.c */

	unsigned wary_stops; /* at system calls, still to come: see wary.c */

	bool is_new, in_vfork, exiting;
	bool leaving; /* to be let go at its next quiet stop */
	bool watched; /* it was resumed so as to stop at system calls */
	bool may_be_in_handler, entering_handler, has_deferred, blocks_trap;
	VEC(struct fault) faults;
	uint64_t hooked_at; /* in a bare space: its next trap there has already fired */
	struct restart restart;
	uint64_t asked_from; /* while it is being answered: where its registers are */
	uint64_t parked_at_ticks;
	struct thread_costs costs;

	struct system_call call;
	uint64_t call_pc;
	bool in_call, call_interrupted, call_overridden;
	int64_t override;
	struct kernel_sigaction next_trap_action; /* what rt_sigaction is about to set */

	unsigned calls_to_watch; /* see lookouts.c */
	bool has_crashed;        /* and is in the handler of that signal */
	unsigned filters_seen;   /* how many it had at the last confinement_refresh */
	bool has_shown_filters, is_installing_filter;
	struct process *awaited_release; /* it is held until that one has been let go */
	bool is_call_postponed, believes_traced;
};

struct queued_signal {
	pid_t taker; /* the thread that it first came to */
	siginfo_t info;
};

/* See escort.c. */
struct escort {
	unsigned calls; /* that are still to stop */
	bool outlasts_exec;
	bool is_needless; /* there are no probes for it to meet, so it is dropped at once */
};

struct process {
	pid_t pid;
	struct engine *engine;
	struct space *space;
	tracee_vec threads;
	int status;
	bool muted;    /* not followed: it is traced only while it has our code */
	bool borrower; /* it shares another process's space */
	bool launched, awaits_armed, in_namespace, ending;
	bool is_awaited; /* by engine_arm */

	bool tracks_trap, wraps_trap;
	bool doubts_trap;   /* it was forked while another thread may have reset the handler */
	bool delivers_trap; /* see sigtrap_deliver */
	struct kernel_sigaction own_trap;

	bool is_roused;                           /* see wary.c */
	VEC(struct queued_signal) owed, requeued; /* see order.c */
	engine_call_vec last_calls;

	struct filters filters;
	bool is_confined; /* some thread of it has a seccomp filter */
	bool avoids_restart_call;
	bool is_set_aside;   /* see aside.c */
	bool admits_tracers; /* it has told Yama that any process may trace it */
	struct escort escort;

	uint64_t cpu_ns; /* that it had used when costs.c last looked */
	bool knows_cpu;
};

struct tail {
	uint64_t site, target;
	bool followed;
};

struct resolution {
	uint64_t resolver, chosen; /* addresses in the process */
};

typedef VEC(struct tail) tail_vec;
typedef VEC(struct resolution) resolution_vec;

/* What only the running program could tell. */
struct learnt {
	tail_vec tails;
	resolution_vec resolutions;
};

enum stall_cause {
	STALL_BLOCKED,
	STALL_FROZEN,
	STALL_VFORK,
	STALL_RUNNABLE,
};

/* Why a space's threads could not all be stopped. A zeroed one says that they could. */
struct stall {
	unsigned failures;
	enum stall_cause cause;
	pid_t pid, tid;
	uint64_t since_ns, retry_ns;
	bool awaits_thread; /* which is held when it stops, for the next try */
	bool is_overdue, was_told;
};

enum errand {
	ERRAND_LAYOUT = 1 << 0, /* look for objects that came and went */
	ERRAND_CHOOSE = 1 << 1, /* ask the analyses about every object again */
	ERRAND_ANSWER = 1 << 2, /* there are new tails or resolutions */
	ERRAND_RELEASE = 1 << 3,
};

/* What a program's files say of its use of ptrace. The worker fills it in: see lookouts.c. */
struct suspicion {
	bool is_studied, has_leak_checker;
	bool needs_agent; /* for the lookouts, even in a trace that has no other probes */
	bool may_trace;   /* so its children are escorted */

	/* The C library, if it was to get a lookout on execve; and that function's own first bytes.
	 */
	uint64_t library_start, library_end, exec_at;
	uint8_t exec_code[16];
};

/* An address space: that of one process, and of its vfork children. */
struct space {
	unsigned references;
	struct engine *engine;
	VEC(struct process *) processes;
	struct patch_set patch_set;
	struct layout *layout;
	uint64_t room;     /* for the injection stub */
	pid_t forked_from; /* the process that it is a followed copy of, or 0 */
	bool holding, sparing_vforks;
	struct stall stall;
	struct contexts contexts;
	struct journal last_journal; /* from before the probes were removed, until it is freed */
	bool is_fresh;               /* only the loader has run since its exec */
	bool needs_rescan, is_released;
	bool is_unrestored; /* its probes could not be taken out */
	struct suspicion suspicion;
	struct map agentless_frames; /* by key, if there is no agent to keep them */

	unsigned errands, errands_begun, errands_done;
	unsigned first_awaited_errand; /* the earliest that engine_arm's caller can go by */
	struct planning *planning;     /* the errand that is under way, or NULL */
	tail_vec new_tails;
	resolution_vec new_resolutions;

	/* The worker's while it plans. */
	struct learnt learnt;
	uint64_t *targets; /* the daemon's copy of the agent's table */
	bool watches_loader;
	uint64_t loader_state; /* where it says whether its libraries are consistent, or 0 */
};

typedef void engine_task(struct engine *engine, void *context);

/* A task for the ptrace thread. */
struct job {
	engine_task *run;
	void *context;
	struct job *next;
	bool has_begun, done;
};

/* A task for the worker. */
struct work {
	engine_task *run;
	void *context;
	bool is_urgent;   /* a target thread is waiting for it */
	bool is_detached; /* nobody is, and it is freed when it is done */
	atomic_bool done;
	struct work *next;
};

struct worker {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct work *queue;
	atomic_size_t unfinished;
	atomic_bool is_awaited, has_quit;
	unsigned breaks; /* that the worker is in, one inside another */
};

enum wait_for {
	WAIT_FOR_NOTHING,
	WAIT_FOR_PROBES,
	WAIT_FOR_DETACH,
};

/* What a caller of engine_arm or engine_detach is waiting for: see waiting.c. */
struct waiting {
	enum wait_for what;
	bool has_armed; /* some process has had its probes, in this wait or an earlier one */
	uint64_t give_up_ns;

	/* These are under the engine's lock. */
	bool is_over, has_failed;
	uint64_t stalled_since_ns;
	struct error error;
};

struct engine {
	struct engine_options options;
	struct shared_arena shared;
	uint32_t owner;             /* what the arena's word of that name should hold */
	struct agent_config config; /* the clock and the costs */
	VEC(struct analysis) analyses;
	unsigned analyses_added;

	struct map tracees; /* by tid */
	struct map orphans; /* tid -> its first stop, which came before its parent's event */
	VEC(struct process *) processes;
	VEC(struct space *) spaces;
	struct map codes; /* the worker's: an image's serial -> its code */
	bool has_agents, detaching, warned_agentless, warned_blocked, warned_cut;
	struct stop_finder finder;
	struct costs costs;
	unsigned errand_turn;
	uint64_t next_deadline_ns, last_stop_ns, spin_from_ns;
	uint64_t next_tick_ns; /* 0 if no analysis wants one */
	bool in_burst;         /* the last stop came soon after the one before */

	struct worker worker;
	struct waiting waiting;
	_Atomic uint64_t injecting_since_ns; /* 0 unless a target is making a call of ours */
	atomic_bool has_stragglers;          /* see engine_lingers */

	pthread_t ptrace_thread, worker_thread, bell_thread;
	int signal_fd, wake_fd, event_fd;
	atomic_bool bell_rang, quitting, has_jobs;

	pthread_mutex_t lock; /* for what follows, which any thread may use */
	pthread_cond_t changed;
	struct job *jobs;
	VEC(struct engine_event) events;
	VEC(struct engine_block *) blocks;
	VEC(struct arena_thread *) spare_blocks;
	pthread_mutex_t visit_lock; /* held throughout engine_each_block */

	pid_vec set_aside; /* processes that were let go, and whose end the trace waits for */
	uint64_t next_aside_poll_ns;
	atomic_bool polls_bell; /* since some probes may not call futex */

	engine_process_vec past_processes;
	engine_call_vec past_calls;
};

/* engine.c */
void engine_run_job(struct engine *engine, engine_task *run, void *context);

/* The same, but it leaves the job undone, and is false, if engine_is_blocked. */
bool engine_try_job(struct engine *engine, engine_task *run, void *context);

/* Whether the ptrace thread has long been waiting for a call of ours in a target, which may have
 * been frozen just then. Any thread may ask. */
bool engine_is_blocked(const struct engine *engine);

/* Waits a short while for `changed`, with the lock held. */
void engine_await_change(struct engine *engine);
void engine_post(struct engine *engine, enum engine_event_kind kind, pid_t pid, int status);
void engine_warn(struct engine *engine, pid_t pid, const char *format, ...)
        __attribute__((format(printf, 3, 4)));

/* worker.c */
void worker_submit(struct engine *engine,
                   struct work *work); /* the loop is woken when it is done */
void worker_run(struct engine *engine, engine_task *run, void *context); /* and pumps until then */
void worker_run_later(struct engine *engine, engine_task *run, void *context);
void worker_take_break(struct engine *engine); /* on the worker, between parts of a long task */
void worker_await_idle(struct engine *engine);
void *worker_main(void *context);        /* which is the engine */
void worker_quit(struct worker *worker); /* once its queue is empty */

/* waiting.c */
void waiting_check(struct engine *engine);
void waiting_until_all_are_gone(struct engine *engine); /* on another thread; it detaches too */

/* For an errand that has ended, with its number if it asked the analyses about everything, and its
 * error if it failed. True if a caller of engine_arm was waiting for it, and so gets the error. */
bool waiting_on_errand(struct space *space, unsigned number, const struct error *error);

/* pump.c. The first deals with one stop, or else waits for one, until deadline_ns if not 0. */
void pump(struct engine *engine, uint64_t deadline_ns);
void pump_stop(struct engine *engine, struct stop stop);
void pump_wake_by(struct engine *engine, uint64_t deadline_ns); /* to meet a thread's; 0 is none */

/* ticks.c */
void ticks_run(struct engine *engine, uint64_t now_ns);
void ticks_on_quiet(struct tracee *tracee); /* it is stopped, and outside our code */
void ticks_on_end(struct tracee *tracee);   /* before it is collected */

/* tracee.c */
struct cpu *tracee_cpu(struct tracee *tracee); /* set cpu_changed after changing it */
void tracee_flush(struct tracee *tracee);
void tracee_life(struct tracee *tracee, enum life_event event, long detail);
void tracee_answer(struct tracee *tracee);
void tracee_give_slot(struct tracee *tracee);
static inline struct space *space_of(const struct tracee *tracee)
{
	return tracee->process->space;
}
static inline struct patch_set *patch_set_of(const struct tracee *tracee)
{
	return &tracee->process->space->patch_set;
}
static inline struct engine *engine_of(const struct tracee *tracee)
{
	return tracee->process->engine;
}

static inline bool is_probed(const struct space *space)
{
	return space->patch_set.agent_mapping.agent || space->patch_set.is_agentless;
}

/* hold.c */
void hold_resume(struct tracee *tracee, int signal);
void hold_on_quiet(struct tracee *tracee, bool group_stopped);
void hold_tracee(struct tracee *tracee);  /* asks for the stop */
void hold_release(struct tracee *tracee); /* if nothing wants it held */
void hold_await_errand(struct tracee *tracee, enum errand errand);
void hold_take_question(struct tracee *tracee, const struct parked_question *question);
enum leaving hold_leave_probe(struct tracee *tracee);

/* hold_all.c */
enum hold_purpose {
	HOLD_TO_PLANT,
	HOLD_TO_PLANT_TRAPS,
	HOLD_TO_REMOVE,
};
enum holding {
	HOLD_DONE,
	HOLD_NOBODY, /* the space has no thread left */
	HOLD_LATER,  /* the threads run on; try again once hold_may_begin */
};
enum holding hold_space(struct space *space, enum hold_purpose purpose);
void hold_release_space(struct space *space);
bool hold_may_begin(struct space *space); /* if not, the loop is woken when that may change */
void hold_explain_stall(const struct stall *stall, char *text, size_t size);

/* injector.c. `end` accepts one that was never begun. */
struct injector {
	struct space *space;
	struct tracee *tracee;
	struct injection injection;
};
struct injection *injector_get(void *context, struct error *err);
struct injection *injector_use(struct injector *injector, struct tracee *tracee, struct error *err);
void injector_end(struct injector *injector);
uint64_t injector_room(const struct tracee *tracee); /* see injection_find_room */

/* roster.c */
struct space *space_create(struct engine *engine, pid_t tid);
void space_release(struct space *space);
void learnt_free(struct learnt *learnt);
struct tracee *space_any_thread(const struct space *space);        /* a live one, or NULL */
bool space_can_follow(const struct space *space, uint64_t target); /* a tail call to there */
tracee_vec space_threads(const struct space *space); /* the live ones; the caller frees the list */
struct process *process_create(struct engine *engine, pid_t pid, struct space *space);
void process_mute(
        struct process *process); /* the analyses hear no more of it, as if it had ended */
void process_renew_space(struct process *process); /* after an exec */
struct tracee *tracee_create(struct process *process, pid_t tid);
void tracee_give_back(struct tracee *tracee); /* its slot and its block */
void tracee_forget(struct tracee *tracee);    /* keeps its process, even with no thread left */
void tracee_destroy(struct tracee *tracee, bool ended);

/* family.c. An orphan is a thread whose first stop came before its parent's event. */
void family_on_birth(struct tracee *parent, enum stop_kind kind);
void family_on_exec(struct engine *engine, pid_t pid);
void family_on_exit(struct tracee *tracee);
void family_on_orphan(struct engine *engine, struct stop stop);
void family_free_orphans(struct engine *engine, bool all);

/* attach.c */
bool attach_threads(struct process *process, struct error *err); /* those that are new to us */

/* waits.c. The first two restart a call that a stop has cut short. */
bool waits_mend(struct tracee *tracee, int signal); /* true if it changed the registers */
bool waits_on_quiet(struct tracee *tracee);         /* false if the thread is ending */
void waits_foresee(struct space *space);            /* before its threads are interrupted */
void waits_hand_over(struct tracee *tracee);        /* before it is let go */

/* confinement.c. The first two ask whether probes may go in, and stop no thread. */
#define NO_AGENT_REMEDY "; 'sonde time --no-agent' can still count and time its calls, by int3"
bool confinement_check(const struct engine *engine, pid_t pid, struct error *err);
bool confinement_admits(struct space *space, struct error *err);
bool confinement_fits_agent(const struct injector *injector, struct error *err);
bool confinement_allows(const struct tracee *tracee, long number);
void confinement_refresh(struct tracee *tracee); /* before a stopped thread makes a call of ours */
void confinement_inherit(struct process *child, const struct process *parent);
void confinement_before_call(struct tracee *tracee);
void confinement_after_call(struct tracee *tracee);

/* lookouts.c. Here and below, a function of a call is false if it has let the thread go. */
bool lookouts_hear(struct tracee *tracee, uint64_t calls); /* true once they will stop */
bool lookouts_will_see_exec(struct tracee *parent); /* of the child that it has just vforked */
void lookouts_on_signal(struct tracee *tracee, int signal);
bool lookouts_before_call(struct tracee *tracee);
bool lookouts_after_call(struct tracee *tracee);

/* aside.c. The reason completes "process 7 ...". */
void aside_step(struct process *process, const char *reason);
void aside_before_call(struct tracee *tracee);
bool aside_after_call(struct tracee *tracee);
void aside_on_gone(struct process *process, bool ended);
uint64_t aside_poll(struct engine *engine); /* returns when to call it again, or 0 */

/* At a call's entry: the thread is to make the call only once its process has been let go. The
 * last is for the stop at that call's exit. */
bool aside_may_postpone(const struct tracee *tracee);
void aside_postpone_call(struct tracee *tracee, bool is_confined);
void aside_resume_postponed(struct tracee *tracee);

/* escort.c */
void escort_begin(struct process *child, struct tracee *parent);
bool escort_before_call(struct tracee *tracee);
bool escort_outlasts_exec(struct process *process);
void escort_drop(struct tracee *tracee); /* lets it go as it is, from any stop */
void escort_end_if_alone(struct engine *engine);

/* recover.c */
bool recover_is_needed(pid_t pid); /* a dead sonde has left something in it; for any thread */

/* signals.c */
void signals_on_stop(struct tracee *tracee, int signal);

/* faults.c */
void faults_remember(struct tracee *tracee, struct fault fault);
void faults_translate(struct tracee *tracee, siginfo_t *info);
void faults_on_handler(struct tracee *tracee); /* at its first instruction */
void faults_on_return(struct tracee *tracee);  /* after rt_sigreturn */
void faults_forget_abandoned(struct tracee *tracee);

/* order.c */
bool order_is_kept(const siginfo_t *info);
pid_t order_note_arrival(const struct tracee *tracee, const siginfo_t *info);
void order_take_first(struct tracee *tracee, pid_t taker, siginfo_t *info);
bool order_is_owed(const struct tracee *tracee); /* only we know what it must get next */

/* wary.c */
void wary_before_resume(struct tracee *tracee);
void wary_expect_child(struct tracee *parent);

/* syscalls.c */
void syscalls_on_stop(struct tracee *tracee);
bool syscalls_are_watched(const struct tracee *tracee);

/* sigtrap.c */
void sigtrap_begin(struct injector *injector);
void sigtrap_end(struct injector *injector);
void sigtrap_end_in(struct injector *injector, struct tracee *tracee);
void sigtrap_repair(struct tracee *tracee, bool requeue); /* after our int3; resumes the thread */
void sigtrap_deliver(struct tracee *tracee, const siginfo_t *info); /* the target's own */
void sigtrap_before_syscall(struct tracee *tracee);
bool sigtrap_after_syscall(struct tracee *tracee); /* false if it has resumed the thread */
void sigtrap_on_handler(struct tracee *tracee);
bool sigtrap_after_fork(struct tracee *tracee); /* in a quiet stop; false if the thread is ending */
void sigtrap_after_exec(struct tracee *tracee);

/* arm.c */
bool arm_run_errand(struct engine *engine); /* false if none could go on */
void arm_refresh_layout(struct space *space);

/* Gives a forked child what its parent had at the fork, in a time that does not grow with the
 * number of probes. */
void arm_inherit(struct space *child, struct space *parent, bool is_followed);

/* places.c */
struct place_origin {
	struct tracee *tracee; /* whose registers it is; else where a signal frame has it */
	uint64_t pc_at, sp_at;
	struct resumption was;
};
struct places {
	resumption_vec resumptions;
	VEC(struct place_origin) origins;
};
void places_find(struct places *places, struct space *space);
void places_store(struct places *places, struct space *space); /* and frees them */

/* bare.c */
bool agentless_begin(struct space *space, struct error *err);

/* After our int3. False if the thread is ending. Gives a signal to deliver, or the number 0. */
bool agentless_on_trap(struct tracee *tracee, uint64_t seen_ticks, siginfo_t *signal);

/* detach.c */
void detach_space(struct space *space); /* or leaves that as its errand, if a thread cannot stop */
void detach_tracee(struct tracee *tracee);

/* clocks.c */
void clocks_align(const struct tracee *tracee); /* before the thread first runs a hook */

/* blocks.c */
struct engine_block *blocks_take(struct engine *engine, pid_t pid, pid_t tid);
void blocks_end(struct engine *engine, struct engine_block *block);

/* calls.c */
void calls_list(struct process *process, engine_call_vec *out);
void calls_note_end(struct process *process, int status);
void calls_forget_unprobed(struct space *space);
