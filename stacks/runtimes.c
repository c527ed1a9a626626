#include "stacks/runtimes.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/map.h"
#include "base/mem.h"
#include "stacks/chain_copy.h"
#include "stacks/runtimes_private.h"
#include "stats/frame_chain.h"
#include "tracer/memory.h"

enum {
	PROCESSES_MAX = 1024, /* past that, the one that has been quiet for longest is forgotten */
	IMAGE_WAS_ASKED = 1 << RUNTIMES_MAX,
};

struct runtime_process {
	atomic_uint references;
	uint64_t used_ns; /* guarded by the registry's lock */
	atomic_bool needs_copy;

	/* Each has a lock of its own, so that one's slow `open` never delays another's `copy`. */
	struct opened_runtime {
		pthread_mutex_t lock;
		void *state;
		uint64_t start; /* of its object, once it was opened or refused */
	} runtimes[RUNTIMES_MAX];
};

struct runtime_copies {
	bool is_taken[RUNTIMES_MAX];
	struct buffer bytes[RUNTIMES_MAX];
};

static struct {
	pthread_mutex_t lock;
	struct map processes; /* by pid; only those that have a runtime */
	struct map images; /* from a serial to IMAGE_WAS_ASKED and a bit for each runtime in it */
	void (*tell)(void *context, const char *sentence);
	void *context;
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* ---- Which processes have which runtimes ---- */

static void release(struct runtime_process *process)
{
	if (!process || --process->references)
		return;
	for (size_t i = 0; runtime_list[i]; i++)
		if (process->runtimes[i].state)
			runtime_list[i]->close(process->runtimes[i].state);
	free(process);
}

/* The caller holds the lock. */
static void forget_quietest(void)
{
	const struct map_entry *quietest = map_next(&registry.processes, NULL);

	map_foreach (entry, &registry.processes)
		if (((struct runtime_process *)entry->value)->used_ns <
		    ((struct runtime_process *)quietest->value)->used_ns)
			quietest = entry;
	release(map_remove(&registry.processes, quietest->key));
}

/* The caller releases the result, which is NULL if the process is not known and not to be added. */
static struct runtime_process *find_process(pid_t pid, bool adds)
{
	pthread_mutex_lock(&registry.lock);
	struct runtime_process *process = map_get(&registry.processes, (uint64_t)pid);

	if (!process && adds) {
		if (registry.processes.count >= PROCESSES_MAX)
			forget_quietest();
		process = map_obtain(&registry.processes, (uint64_t)pid, sizeof(*process));
		process->references = 1;
		for (size_t i = 0; i < RUNTIMES_MAX; i++)
			pthread_mutex_init(&process->runtimes[i].lock, NULL);
	}
	if (process) {
		process->references++;
		process->used_ns = clock_now_ns();
	}
	pthread_mutex_unlock(&registry.lock);
	return process;
}

static uintptr_t runtimes_in(const struct layout_object *object)
{
	pthread_mutex_lock(&registry.lock);
	uintptr_t bits = (uintptr_t)map_get(&registry.images, image_serial(object->image));

	pthread_mutex_unlock(&registry.lock);
	if (bits)
		return bits;
	bits = IMAGE_WAS_ASKED;
	for (size_t i = 0; runtime_list[i]; i++)
		bits |= (uintptr_t)runtime_list[i]->is_in(object) << i;
	pthread_mutex_lock(&registry.lock);
	map_put(&registry.images, image_serial(object->image), (void *)bits);
	pthread_mutex_unlock(&registry.lock);
	return bits;
}

/* Finds the first object that each runtime is in, and tells whether there is any. */
static bool find_objects(const struct layout *layout,
                         const struct layout_object *found[RUNTIMES_MAX])
{
	size_t count = 0;
	const struct layout_object *objects = layout ? layout_objects(layout, &count) : NULL;
	bool has_any = false;

	while (count--) {
		uintptr_t bits = objects[count].image ? runtimes_in(&objects[count]) : 0;

		for (size_t i = 0; i < RUNTIMES_MAX; i++) {
			if (bits >> i & 1) {
				found[i] = &objects[count];
				has_any = true;
			}
		}
	}
	return has_any;
}

void runtime_tell(const char *sentence)
{
	pthread_mutex_lock(&registry.lock);
	if (registry.tell)
		registry.tell(registry.context, sentence);
	pthread_mutex_unlock(&registry.lock);
}

static bool needs_copy(size_t index, void *state)
{
	const struct runtime *runtime = runtime_list[index];

	return state && runtime->copy && (!runtime->needs_copy || runtime->needs_copy(state));
}

/* Returns the state of the runtime in that object, or NULL. */
static void *open_runtime(struct runtime_process *process, size_t index, pid_t pid,
                          const struct layout_object *object)
{
	struct opened_runtime *opened = &process->runtimes[index];
	struct error err = {0};

	pthread_mutex_lock(&opened->lock);
	if (!opened->start) {
		opened->state = runtime_list[index]->open(pid, object, &err);
		if (opened->state || *err.message)
			opened->start = object->start;
		if (needs_copy(index, opened->state))
			process->needs_copy = true;
	}
	void *state = opened->start == object->start ? opened->state : NULL;

	pthread_mutex_unlock(&opened->lock);
	if (*err.message)
		runtime_tell(err.message);
	return state;
}

void runtimes_set_listener(void (*listener)(void *context, const char *sentence), void *context)
{
	pthread_mutex_lock(&registry.lock);
	registry.tell = listener;
	registry.context = context;
	pthread_mutex_unlock(&registry.lock);
}

void runtimes_forget(pid_t pid)
{
	pthread_mutex_lock(&registry.lock);
	struct runtime_process *process = map_remove(&registry.processes, (uint64_t)pid);

	pthread_mutex_unlock(&registry.lock);
	release(process);
}

void runtimes_visit(pid_t pid, const struct runtime *runtime,
                    void (*visit)(void *state, void *context), void *context)
{
	struct runtime_process *process = find_process(pid, false);

	for (size_t i = 0; process && runtime_list[i]; i++) {
		struct opened_runtime *opened = &process->runtimes[i];

		if (runtime_list[i] != runtime)
			continue;
		pthread_mutex_lock(&opened->lock);
		if (opened->state)
			visit(opened->state, context);
		pthread_mutex_unlock(&opened->lock);
	}
	release(process);
}

/* ---- Copying ---- */

/* Opens the runtimes that copy, which is quick. The caller releases the result, which may be NULL.
 */
static struct runtime_process *prepare_to_copy(pid_t pid, const struct layout *layout)
{
	const struct layout_object *objects[RUNTIMES_MAX] = {0};
	struct runtime_process *process = find_process(pid, find_objects(layout, objects));

	for (size_t i = 0; process && runtime_list[i]; i++)
		if (objects[i] && runtime_list[i]->copy)
			open_runtime(process, i, pid, objects[i]);
	return process;
}

bool runtimes_need_copy(pid_t pid, const struct layout *layout)
{
	struct runtime_process *process = prepare_to_copy(pid, layout);
	bool needs_copy = process && process->needs_copy;

	release(process);
	return needs_copy;
}

/* With no chain, it reads the process. */
void runtimes_copy_from_chain(struct stack_copy *copy, const struct chain_copy *chain)
{
	struct runtime_process *process = prepare_to_copy(copy->pid, copy->layout);

	for (size_t i = 0; process && runtime_list[i]; i++) {
		struct opened_runtime *opened = &process->runtimes[i];

		if (!runtime_list[i]->copy || (chain && !runtime_list[i]->copy_from_chain))
			continue;
		pthread_mutex_lock(&opened->lock);
		if (opened->state) {
			copy->runtimes = copy->runtimes ?: mem_zalloc(sizeof(*copy->runtimes));
			copy->runtimes->is_taken[i] = true;
			if (chain)
				runtime_list[i]->copy_from_chain(opened->state, copy, chain,
				                                 &copy->runtimes->bytes[i]);
			else
				runtime_list[i]->copy(opened->state, copy,
				                      &copy->runtimes->bytes[i]);
		}
		pthread_mutex_unlock(&opened->lock);
	}
	release(process);
}

void runtimes_copy(struct stack_copy *copy)
{
	runtimes_copy_from_chain(copy, NULL);
}

void runtimes_free_copy(struct stack_copy *copy)
{
	for (size_t i = 0; copy->runtimes && i < RUNTIMES_MAX; i++)
		buffer_free(&copy->runtimes->bytes[i]);
	free(copy->runtimes);
	copy->runtimes = NULL;
}

void runtimes_describe_chain(const struct stack_copy *copy, struct frame_chain *out)
{
	struct runtime_process *process = copy->runtimes ? find_process(copy->pid, false) : NULL;

	*out = (struct frame_chain){0};
	for (size_t i = 0; process && runtime_list[i] && !out->head; i++) {
		struct opened_runtime *opened = &process->runtimes[i];

		pthread_mutex_lock(&opened->lock);
		if (opened->state && runtime_list[i]->describe_chain)
			runtime_list[i]->describe_chain(opened->state, copy->tid, out);
		pthread_mutex_unlock(&opened->lock);
	}
	release(process);
}

/* ---- Unwinding ---- */

bool runtimes_are_in(const struct layout *layout)
{
	const struct layout_object *objects[RUNTIMES_MAX];

	return find_objects(layout, objects);
}

struct jit runtimes_find_jit(const struct layout *layout)
{
	const struct layout_object *objects[RUNTIMES_MAX] = {0};

	find_objects(layout, objects);
	for (size_t i = 0; runtime_list[i]; i++)
		if (objects[i] && runtime_list[i]->owns_code)
			return (struct jit){runtime_list[i], objects[i]};
	return (struct jit){0};
}

bool runtimes_have_language(const struct layout *layout)
{
	const struct layout_object *objects[RUNTIMES_MAX] = {0};

	find_objects(layout, objects);
	for (size_t i = 0; runtime_list[i]; i++)
		if (objects[i] && (runtime_list[i]->owns_code || runtime_list[i]->copy_from_chain))
			return true;
	return false;
}

void runtimes_prepare(pid_t pid, const struct layout *layout)
{
	const struct layout_object *objects[RUNTIMES_MAX] = {0};
	struct runtime_process *process = find_process(pid, find_objects(layout, objects));

	for (size_t i = 0; process && runtime_list[i]; i++)
		if (objects[i] && !runtime_list[i]->copy &&
		    open_runtime(process, i, pid, objects[i]))
			image_ranges(objects[i]->image, &(size_t){0});
	release(process);
}

void runtimes_begin(struct runtime_walks *walks, const struct stack_copy *copy, struct stack *stack)
{
	const struct layout_object *objects[RUNTIMES_MAX] = {0};

	walks->count = 0;
	walks->process = find_objects(copy->layout, objects) ? find_process(copy->pid, true) : NULL;
	for (size_t i = 0; walks->process && runtime_list[i]; i++) {
		void *state =
		        objects[i] ? open_runtime(walks->process, i, copy->pid, objects[i]) : NULL;
		bool is_copied = copy->runtimes && copy->runtimes->is_taken[i];

		if (needs_copy(i, state) && !is_copied)
			stack->lacks_runtime_copy = true;
		else if (state)
			walks->walkers[walks->count++] = (struct runtime_walker){
			        runtime_list[i],
			        state,
			        &walks->process->runtimes[i].lock,
			        {.copy = copy,
			         .object = objects[i],
			         .stack = stack,
			         .copied = is_copied ? &copy->runtimes->bytes[i] : NULL}};
	}
}

enum runtime_step runtimes_step(struct runtime_walks *walks, struct unwind_registers *registers,
                                bool *is_return, bool is_stuck)
{
	enum runtime_step result = RUNTIME_NOT_MINE;

	for (size_t i = 0; i < walks->count && result == RUNTIME_NOT_MINE; i++) {
		struct runtime_walker *walker = &walks->walkers[i];
		struct runtime_walk *walk = &walker->walk;
		typeof(walker->runtime->step) hook =
		        is_stuck ? walker->runtime->resume : walker->runtime->step;

		if (!hook)
			continue;
		walk->registers = *registers;
		walk->is_return = *is_return;
		pthread_mutex_lock(walker->lock);
		result = hook(walker->state, walk);
		pthread_mutex_unlock(walker->lock);
		if (result == RUNTIME_STEPPED) {
			*registers = walk->registers;
			*is_return = walk->is_return;
		} else if (result == RUNTIME_CUT) {
			runtime_mark_cut(walk, walk->stack->depth);
		}
	}
	return result;
}

void runtimes_finish(struct runtime_walks *walks)
{
	for (size_t i = 0; i < walks->count; i++) {
		struct runtime_walker *walker = &walks->walkers[i];

		if (!walker->runtime->finish)
			continue;
		pthread_mutex_lock(walker->lock);
		walker->runtime->finish(walker->state, &walker->walk);
		pthread_mutex_unlock(walker->lock);
	}
	release(walks->process);
}

enum runtime_step runtimes_foresee(const struct layout_object *object, const struct stack *stack,
                                   size_t frame)
{
	uintptr_t bits = runtimes_in(object);
	enum runtime_step result = RUNTIME_NOT_MINE;

	for (size_t i = 0; runtime_list[i] && result == RUNTIME_NOT_MINE; i++)
		if (bits >> i & 1)
			result = runtime_list[i]->foresee ? runtime_list[i]->foresee(stack, frame)
			                                  : RUNTIME_CUT;
	return result;
}

void runtimes_show_native(struct stack *stack)
{
	for (size_t i = 0; i < stack->depth; i++)
		if (layout_find(stack->layout, unwind_frame_site(&stack->frames[i])))
			stack->frames[i].is_hidden = false;
}

/* ---- What the runtimes call ---- */

bool runtime_read(const struct stack_copy *copy, uint64_t addr, void *out, size_t size)
{
	/* The thread may have ended since, and so may the process's first. */
	return memory_peek(copy->pid, addr, out, size) == size ||
	       (copy->tid && copy->tid != copy->pid &&
	        memory_peek(copy->tid, addr, out, size) == size);
}

void runtime_add_frame(struct runtime_walk *walk, struct report_frame frame)
{
	stack_add_runtime_frame(walk->stack, walk->stack->depth - 1, frame);
	walk->stack->frames[walk->stack->depth - 1].is_hidden = true;
}

void runtime_mark_cut(struct runtime_walk *walk, size_t at)
{
	stack_add_runtime_frame(walk->stack, at, (struct report_frame){.name = RUNTIME_CUT_NAME});
}

void runtime_hide_own_frames(struct runtime_walk *walk, size_t first)
{
	for (size_t i = first; i < walk->stack->depth; i++) {
		uint64_t site = unwind_frame_site(&walk->stack->frames[i]);

		if (site >= walk->object->start && site < walk->object->end)
			walk->stack->frames[i].is_hidden = true;
	}
}
