#include "analyses/why/futexes.h"

#include <string.h>

#include "base/strings.h"
#include "stacks/stacks.h"
#include "tracer/memory.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/status.h"

enum {
	LIBRARY_FRAMES_MOST = 6 /* from the futex call out to the lock function that made it */
};

struct lock_function {
	const char *prefix, *what;
	enum lock_kind kind; /* LOCK_CUSTOM if its layout does not matter */
	bool is_unnamed;     /* its address would say nothing */
};

static const struct lock_function lock_functions[] = {
        {"pthread_mutex_", "mutex", LOCK_MUTEX, false},
        {"mtx_", "mutex", LOCK_MUTEX, false},
        {"pthread_rwlock_", "rwlock", LOCK_RWLOCK, false},
        {"pthread_cond_", "condition", LOCK_CUSTOM, false},
        {"cnd_", "condition", LOCK_CUSTOM, false},
        {"pthread_barrier_", "barrier", LOCK_CUSTOM, false},
        {"sem_", "semaphore", LOCK_CUSTOM, false},
        {"new_sem_", "semaphore", LOCK_CUSTOM, false},
        {"pthread_join", "another thread's end", LOCK_CUSTOM, true},
        {"pthread_clockjoin", "another thread's end", LOCK_CUSTOM, true},
        {"take_gil", "the GIL", LOCK_CUSTOM, true},
};

struct futex_copy futex_copy_take(pid_t tid, const struct activity_wait *wait)
{
	const size_t before = FUTEX_WORDS_BEFORE * sizeof(uint32_t);
	struct futex_copy copy = {0};

	/* The lock may be at the very start of its mapping. */
	if (memory_peek(tid, wait->args[0] - before, copy.words, sizeof(copy.words)) <= before)
		memory_peek(tid, wait->args[0], &copy.words[FUTEX_WORDS_BEFORE],
		            sizeof(copy.words) - before);
	return copy;
}

static const struct lock_function *function_at(const struct stack *stack, size_t frame,
                                               struct image **library)
{
	uint64_t addr;
	struct image *img =
	        stack_function_at(stack->layout, unwind_frame_site(&stack->frames[frame]), &addr);
	const struct code_range *range = img ? image_range_at(img, addr) : NULL;
	const char *name = range && range->symbol ? range->symbol->name : "";

	name += strspn(name, "_");
	if (starts_with(name, "GI_"))
		name += strlen("GI") + strspn(name + strlen("GI"), "_");
	for (size_t i = 0; i < ARRAY_SIZE(lock_functions); i++) {
		if (starts_with(name, lock_functions[i].prefix)) {
			*library = img;
			return &lock_functions[i];
		}
	}
	return NULL;
}

/* The innermost one counts, since a condition's wait ends by taking a mutex. */
static const struct lock_function *find_lock_function(const struct stack *stack,
                                                      struct image **library)
{
	const struct lock_function *found = NULL;

	for (size_t i = 0; i < MIN_OF(stack->depth, (size_t)LIBRARY_FRAMES_MOST); i++) {
		struct image *img;
		const struct lock_function *here = function_at(stack, i, &img);

		if (here && (!found || here->is_unnamed)) {
			found = here;
			*library = img;
		}
	}
	return found;
}

/* A lock has its holder's id as that process's own pid namespace counts. 0 if there is none. */
static pid_t find_thread(pid_t pid, pid_t own_tid)
{
	struct status status;
	pid_vec tids = {0};
	pid_t found = 0;

	if (own_tid <= 0 || !status_read(pid, &status))
		return 0;
	if (status.own_tid == pid)
		return status_read(own_tid, &status) && status.pid == pid ? own_tid : 0;
	status_threads(pid, &tids);
	for (size_t i = 0; i < tids.count && !found; i++)
		if (status_read(tids.items[i], &status) && status.own_tid == own_tid)
			found = tids.items[i];
	vec_free(&tids);
	return found;
}

/* The only conditions in the interpreter's own state are those of its GIL. */
static bool is_in_cpython(const struct layout_object *object, uint64_t addr)
{
	const struct variable *variable =
	        object->image ? image_variable_at(object->image, addr - object->bias) : NULL;

	return variable && !strcmp(variable->name, "_PyRuntime");
}

struct cause_facts futex_describe(const struct activity_wait *wait, const struct futex_copy *copy,
                                  const struct stack *stack)
{
	struct image *img = NULL;
	const struct lock_function *function = find_lock_function(stack, &img);
	struct cause_facts facts = {.system_call = wait->system_call,
	                            .on = function ? function->what : "futex",
	                            .lock = function && function->is_unnamed ? 0 : wait->args[0]};

	if (function && function->kind != LOCK_CUSTOM) {
		enum lock_library library =
		        strstr(image_name(img), "musl") ? LIBRARY_MUSL : LIBRARY_GLIBC;

		facts.lock = lock_around_futex(library, function->kind, wait->args[0],
		                               (uint32_t)wait->args[2]);
		size_t before = (wait->args[0] - facts.lock) / sizeof(uint32_t);

		facts.holder = find_thread(
		        stack->pid,
		        (pid_t)lock_snapshot_owner(library, function->kind,
		                                   &copy->words[FUTEX_WORDS_BEFORE - before]));
	}
	const struct layout_object *object =
	        facts.lock && stack->layout ? layout_find(stack->layout, facts.lock) : NULL;

	facts.is_inside_lock = function && function->kind == LOCK_CUSTOM;
	if (object && function && !strcmp(function->what, "condition") &&
	    is_in_cpython(object, facts.lock))
		return (struct cause_facts){.system_call = wait->system_call, .on = "the GIL"};
	if (object) {
		facts.image = object->image;
		facts.lock_in_image = facts.lock - object->bias;
	}
	return facts;
}
