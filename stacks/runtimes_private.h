/* The runtimes' part in unwinding one stack. Private to stacks/. */
#pragma once
#include <pthread.h>

#include "stacks/runtime.h"

enum {
	RUNTIMES_MAX = 4 /* in runtime_list */
};

struct runtime_walks {
	struct runtime_process *process; /* NULL if it has no runtime */
	size_t count;
	struct runtime_walker {
		const struct runtime *runtime;
		void *state;
		pthread_mutex_t *lock;
		struct runtime_walk walk;
	} walkers[RUNTIMES_MAX];
};

void runtimes_begin(struct runtime_walks *walks, const struct stack_copy *copy,
                    struct stack *stack);

/* Offers the stack's last frame to each runtime's `step` or, with `is_stuck`, to its `resume`. */
enum runtime_step runtimes_step(struct runtime_walks *walks, struct unwind_registers *registers,
                                bool *is_return, bool is_stuck);

void runtimes_finish(struct runtime_walks *walks);

/* As `foresee` in struct runtime, for a frame in that object, which has an image. */
enum runtime_step runtimes_foresee(const struct layout_object *object, const struct stack *stack,
                                   size_t frame);
