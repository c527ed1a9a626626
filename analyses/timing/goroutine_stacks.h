/* Copies the stacks of goroutines, whether they are parked or on a thread. */
#pragma once
#include "engine/engine.h"
#include "stacks/runtimes/go/goroutines.h"

/* One round of copying, for which the traced processes are looked up once. */
struct goroutine_stacks {
	struct engine *engine;
	VEC(struct go_process) processes; /* their layouts are retained */
	bool has_running;
	VEC(struct stack_copy) running; /* of their threads, from when one was first needed */
};

struct parked_goroutine {
	pid_t pid;
	uint64_t record;
};

typedef VEC(struct parked_goroutine) parked_goroutine_vec;

void goroutine_stacks_begin(struct goroutine_stacks *stacks, struct engine *engine);
void goroutine_stacks_end(struct goroutine_stacks *stacks);

parked_goroutine_vec goroutine_stacks_list_parked(const struct goroutine_stacks *stacks);

/* Returns the goroutine's id, or 0 if it has ended. `out` stays zeroed if it could not be caught.
 */
uint64_t goroutine_stacks_copy(struct goroutine_stacks *stacks, pid_t pid, uint64_t record,
                               struct stack_copy *out);
