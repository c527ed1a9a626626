/* The engine of a daemon: it owns the thread that alone calls ptrace, follows processes, threads
 * and libraries, and keeps the probes that its analyses want planted.
 *
 * Each trace uses it through a view, which is a handle of the same type. The analyses that are
 * added through a view, and the calls that list processes and threads, see only the processes that
 * were attached to through it, and their children if it follows those.
 *
 * Any thread of the daemon may call these functions, except from a callback. Most hand a job to
 * the ptrace thread and wait for it. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "engine/analysis.h"
#include "engine/frame_table.h"

struct engine;
struct error;

/* The whole engine reads only the callbacks, and a view all but `progress`. */
struct engine_options {
	pid_t command;      /* the process that asks for the trace, which is never followed */
	bool follow;        /* trace children too, those already running included */
	bool workers_only;  /* with `follow`: let a new child go when it runs another program */
	bool no_agent;      /* map nothing, and time calls in the daemon */
	bool trust_seccomp; /* go ahead under a filter that is not known */
	bool trap_only;     /* plant only traps */

	/* Called on another thread while many functions are being armed. May be NULL. */
	void (*progress)(void *context, size_t done, size_t total);

	/* Asked now and then, on the thread that waits in engine_arm. If a process cannot be
	 * stopped, `stall` says why and stalled_ns since when; else they are NULL and 0. May be
	 * NULL. */
	bool (*may_wait)(void *context, const char *stall, uint64_t stalled_ns);
	void *context;
};

/* Create it before any other thread: it blocks SIGCHLD, which every thread must inherit. */
struct engine *engine_create(const struct engine_options *options, struct error *err);

/* Detaches if that is still to do, however long it takes. Accepts NULL. */
void engine_destroy(struct engine *engine);

enum {
	ENGINE_VIEWS_MAX = 64
};

/* Take all the events first, since a new view may get the bit of one that has been closed. */
struct engine *engine_open_view(struct engine *engine, const struct engine_options *options);
uint64_t engine_view_bit(const struct engine *view);

/* Ends a view's trace while the others go on: takes out its probes, and lets go of the processes
 * that no other view has. Its figures and calls in flight stay readable, as after engine_detach.
 * False if some process could not be stopped, and keeps those probes until it can. */
bool engine_leave(struct engine *view);

/* After that or engine_detach: removes the view's analyses, retires its memory and frees it.
 * Accepts NULL. */
void engine_close_view(struct engine *view);

/* Copies the description, and returns its id. Its probes go in at the next engine_arm, exec or
 * library load. Returns 0 only for a kind other than CONSUMER_ENGINE, when no instance slot is
 * free. Several may have the same kind. */
#define ENGINE_NO_SLOT "too many analyses are running on this process; end one of them first"
unsigned engine_add_analysis(struct engine *engine, const struct analysis *analysis);

/* The analyses that were added between two calls of engine_analyses_added, which is for the thread
 * that adds them. */
struct analysis_range {
	unsigned before, after;
};

unsigned engine_analyses_added(const struct engine *engine);

/* When this returns, no callback of those analyses is running or will run, and their contexts and
 * constants may be freed. Their probes may fire until the next engine_arm takes them out, and their
 * questions get the answer 0. It works after a detach too. */
void engine_remove_analyses(struct engine *engine, struct analysis_range range);

/* Attaches to every thread of a running process, without stopping or changing it, except to clean
 * up after a sonde that was killed. One that another view has is shared. An error says why it is
 * not permitted, and the remedy; its code is EBUSY if the process has another tracer. */
bool engine_attach(struct engine *engine, pid_t pid, struct error *err);

/* Attaches to a process that waits to exec the command. It is armed by itself at that exec, and
 * ENGINE_ARMED follows once its libraries are loaded and before any of their code has run. */
bool engine_adopt(struct engine *engine, pid_t pid, struct error *err);

/* Asks the analyses about every object again, and plants and removes probes to match. A process
 * that cannot be stopped is waited for only while none has probes; otherwise there is a warning,
 * and it gets them when it can. One thread at a time may call this or engine_detach. */
bool engine_arm(struct engine *engine, struct error *err);

/* After engine_arm: whether it left such a process with its old probes. */
bool engine_has_put_off_arming(struct engine *engine);

/* Restores every target and lets it go. The figures and the calls in flight stay readable. */
void engine_detach(struct engine *engine);

/* After engine_detach: whether it had to leave a thread that could not be stopped. That one is let
 * go when it does stop, which engine_destroy waits for. */
bool engine_lingers(const struct engine *engine);

/* Removes whatever a dead sonde left in a process, from the record in that process: for the
 * guardian. Needs no engine. True if nothing is left, or the process is gone. */
bool engine_recover(pid_t pid, struct error *err);

enum engine_event_kind {
	ENGINE_ARMED,           /* see engine_adopt */
	ENGINE_PROCESS_STARTED, /* before anything is planted in it: tell the guardian */
	ENGINE_PROCESS_ENDED,   /* with its wait status */
	ENGINE_IDLE,            /* a view has no process left */
	ENGINE_THREADS_ENDED, /* many have: engine_each_block would free their blocks for others */
	ENGINE_UNRESTORED,    /* a process was let go with its probes in; a warning has said so */
	ENGINE_WARNING,       /* something that the user should know, once */
};

struct engine_event {
	enum engine_event_kind kind;
	uint64_t views; /* the bits of those concerned; if 0, it is for those that have the pid */
	pid_t pid;
	int status;
	char text[512];
};

/* Readable while events wait. engine_next_event never blocks, and is false when none does. */
int engine_event_fd(const struct engine *engine);
bool engine_next_event(struct engine *engine, struct engine_event *event);

int engine_arena_fd(const struct engine *engine); /* borrowed; final once a target is armed */

/* Any thread may call these four, in callbacks too. */
const struct arena *engine_arena(const struct engine *engine);
uint64_t engine_ticks(const struct engine *engine); /* the agent's clock */
uint64_t engine_ticks_to_ns(const struct engine *engine, uint64_t ticks);
uint64_t engine_call_cost_ns(const struct engine *engine); /* of a timed call on jumps */

/* The offset of zeroed memory in the arena, or 0 if there is no room. Unlike memory from
 * arena_allocate, it can be retired. Any thread may call these two, in callbacks too. */
uint32_t engine_allocate(struct engine *view, size_t size);
uint64_t engine_room(struct engine *engine); /* about how many bytes are left */

/* Retired memory is used again after the next call of the second. Make that once the probes that
 * wrote there are out. */
void engine_retire_memory(struct engine *view, uint32_t offset);
void engine_reuse_memory(struct engine *engine);

/* Whether a process is running one of sonde's hooks if it is at pc. If it is running one of its own
 * instructions that a probe has moved, *pc and *sp become what they would be without the probe. */
bool engine_is_in_hook(struct engine *engine, pid_t pid, uint64_t *pc, uint64_t *sp);

/* A block of the arena, and the thread that has or had it. */
struct engine_block {
	struct arena_thread *block;
	pid_t pid, tid;
	bool ended; /* this is the last visit: take its figures, and leave them zeroed */
};

/* Visits each block, of whichever view, on the calling thread, without troubling the ptrace thread.
 * An ended thread's block is reused after its visit, so one place in the daemon makes this call,
 * often enough to keep memory flat under thread churn: ten times a second does. */
void engine_each_block(struct engine *engine, void (*visit)(void *, const struct engine_block *),
                       void *context);

/* A timed call that has not come back. */
struct engine_call {
	uint32_t function; /* with its lane */
	pid_t pid, tid;
	uint64_t age_ns;
	uint64_t sp;        /* where its return address is */
	bool was_cut_short; /* by the end of its process */
	uint64_t goroutine; /* the address of its record in Go; else 0 */
};

typedef VEC(struct engine_call) engine_call_vec;

/* Appends the calls in flight, leaving out those that an exception or longjmp has abandoned.
 * Stops nothing. For a process that has been let go or has failed, they are as at that moment. */
void engine_calls_in_flight(struct engine *engine, engine_call_vec *out);

/* Runs visit on the ptrace thread for one thread, or for all if tid is 0. With `stop`, each is
 * stopped briefly, at an address of its own code, and has registers; its system call goes on
 * undisturbed. Without, it runs on and tracee_registers fails. */
void engine_visit(struct engine *engine, pid_t tid, bool stop,
                  void (*visit)(void *context, struct tracee *tracee), void *context);

/* A traced process, or one that was. The caller releases the layout. */
struct engine_process {
	pid_t pid;
	bool traced;
	struct layout *layout;
	struct frame_table frames;
};

typedef VEC(struct engine_process) engine_process_vec;

/* Appends the traced processes, and the first few that have ended or been let go. */
void engine_processes(struct engine *engine, engine_process_vec *out);
