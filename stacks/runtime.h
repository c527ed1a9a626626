/* How a language's runtime puts its own frames into stacks. Each has a folder in stacks/runtimes/
 * and a line in list.c there.
 *
 * A runtime's memory is untrusted, and may be half-written. Bound every loop, check what you read,
 * and cut the stack rather than guess.
 *
 * The hooks run on any thread, but never two at once for one process, so the state needs no lock.
 * All but `is_in`, `open` and `close` may be NULL. */
#pragma once
#include "stacks/stacks.h"
#include "tracer/proc/layout.h"

struct buffer;
struct chain_copy;
struct error;
struct frame_chain;

/* One stack that is being unwound. That may be long after the event, even after the process has
 * ended. So read from the process only what cannot have changed since, or what you can check. */
struct runtime_walk {
	const struct stack_copy *copy;
	const struct layout_object *object; /* the one that the runtime is in */
	struct stack *stack;                /* the frames so far; the last is the present one */

	/* The present frame's. A step makes them its caller's. */
	struct unwind_registers registers;
	bool is_return;

	const struct buffer *copied; /* what `copy` took, if it was called; else NULL */
	uint64_t notes[8];           /* the runtime's own, from one hook to the next; at first 0 */
};

enum runtime_step {
	RUNTIME_NOT_MINE,  /* nothing has changed, and the native unwinder takes the step */
	RUNTIME_STEPPED,   /* `registers` and `is_return` are now the caller's */
	RUNTIME_OUTERMOST, /* the stack ends here, and is whole */
	RUNTIME_CUT,       /* the caller cannot be found for certain; the stack gets its mark */
};

struct runtime {
	/* Whether an object, which has an image, holds this runtime in any version. It is asked
	 * once for each file, perhaps while a thread waits: look at the name, and use image_export
	 * or image_section, but no other symbols. */
	bool (*is_in)(const struct layout_object *object);

	/* For one that generates machine code, and never puts a system call instruction there:
	 * whether all of that memory is its own, and not the program's. It may be slow. */
	bool (*owns_code)(pid_t tid, const struct layout_object *object,
	                  const struct loose_code *code, size_t count);

	/* Returns the state for one process, which must not keep the object or its image. For an
	 * unknown version it returns NULL and fills err with one sentence, which the user gets
	 * once. NULL alone means that the runtime has not started yet, and it is asked again. It
	 * may be slow, unless there is a `copy`. */
	void *(*open)(pid_t pid, const struct layout_object *object, struct error *err);
	void (*close)(void *state);

	/* Takes what will have changed a moment later, while the thread holds still. The copy may
	 * have no layout. A perf sample holds only registers and stack bytes, so the sampler stops
	 * the threads of a process whose runtime has this hook. Leave it out if those bytes will
	 * do. */
	void (*copy)(void *state, const struct stack_copy *copy, struct buffer *out);

	/* Whether a process is worth that. If not, the other hooks must do without a copy when the
	 * stack comes from perf. NULL means that it is. */
	bool (*needs_copy)(void *state);

	/* Describes the list of frames that `copy` has just followed for a thread, if it is of the
	 * kind that the agent can follow too. That saves frequent events a stop each. */
	void (*describe_chain)(void *state, pid_t tid, struct frame_chain *out);

	/* Does what `copy` would have done at the event, from a copy of such a list. */
	void (*copy_from_chain)(void *state, const struct stack_copy *copy,
	                        const struct chain_copy *chain, struct buffer *out);

	/* Is offered each frame before the native unwinder. It may call runtime_add_frame, whatever
	 * it returns. */
	enum runtime_step (*step)(void *state, struct runtime_walk *walk);

	/* What becomes of a frame in the runtime's object, if its address alone decides that:
	 * RUNTIME_NOT_MINE or RUNTIME_OUTERMOST. Otherwise RUNTIME_CUT, which NULL stands for too.
	 * The agent leaves a stack with such a frame to the daemon. */
	enum runtime_step (*foresee)(const struct stack *stack, size_t frame);

	/* Is offered the frame that the native unwinder could not step out of, which may simply be
	 * the outermost. */
	enum runtime_step (*resume)(void *state, struct runtime_walk *walk);

	/* Sees the whole stack, and may add frames with stack_add_runtime_frame or hide them. */
	void (*finish)(void *state, struct runtime_walk *walk);
};

extern const struct runtime *const runtime_list[]; /* ends with NULL */

void runtime_tell(const char *sentence); /* gives it to the user, as for an unknown version */

/* Reads the process's memory as it is now, all of it or nothing. */
bool runtime_read(const struct stack_copy *copy, uint64_t addr, void *out, size_t size);

/* Shows a frame in place of the present machine frame, and copies its strings. For several, as with
 * inlining, add the innermost first. A stub of the runtime's is a frame with only a name. */
void runtime_add_frame(struct runtime_walk *walk, struct report_frame frame);

/* Shows, just inside machine frame `at`, that frames are missing there. */
void runtime_mark_cut(struct runtime_walk *walk, size_t at);

/* Hides the machine frames from `first` outwards that are in the runtime's object. Like any hidden
 * frame that is in a file, they come back with --native. */
void runtime_hide_own_frames(struct runtime_walk *walk, size_t first);
