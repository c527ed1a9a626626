/* Whether a thread waits for a lock or for work, by the names of the functions that it is in. */
#include "analyses/locks/private.h"

#include <ctype.h>
#include <string.h>

#include "symbols/image.h"
#include "tracer/proc/layout.h"

enum {
	TELLING_FRAMES = 6,
	HINTING_FRAMES = 4,
	PYTHON_EXIT_FRAMES_MAX = 7, /* from a thread's last release out to its start */
};

struct clue {
	const char *text;
	enum lock_stack_role role;
};

/* Parts of the names, mangled or not, in well-known libraries. The first that fits counts. */
static const struct clue known_names[] = {
        {"pthread_cond_", STACK_IDLE},
        {"pthread_barrier_", STACK_IDLE},
        {"pthread_join", STACK_IDLE},
        {"pthread_clockjoin", STACK_IDLE},
        {"pthread_timedjoin", STACK_IDLE},
        {"__tl_sync", STACK_IDLE}, /* part of a join, in musl */
        {"g_cond_wait", STACK_IDLE},
        {"7Condvar", STACK_IDLE},
        {"7Barrier4wait", STACK_IDLE},
        {"7CondVar", STACK_IDLE},
        {"14QWaitCondition", STACK_IDLE},
        {"_M_futex_wait_until", STACK_IDLE}, /* std::future */
        {"St5latch", STACK_IDLE},
        {"St7barrier", STACK_IDLE},
        {"__tree_barrier", STACK_IDLE},
        {"WaitBarrier", STACK_IDLE}, /* Java's safepoints */
        {"gomp_barrier_", STACK_IDLE},
        {"gomp_team_barrier_", STACK_IDLE},

        {"lll_lock_wait", STACK_LOCK},
        {"__lockfile", STACK_LOCK},
        {"pthread_mutex_", STACK_LOCK},
        {"pthread_rwlock_", STACK_LOCK},
        {"g_mutex_lock", STACK_LOCK},
        {"gomp_mutex_lock", STACK_LOCK},
        {"14lock_contended", STACK_LOCK}, /* Rust's */
        {"14read_contended", STACK_LOCK},
        {"15write_contended", STACK_LOCK},
        {"8RawMutex", STACK_LOCK}, /* parking_lot's */
        {"9RawRwLock", STACK_LOCK},
        {"5Mutex5Block", STACK_LOCK}, /* Abseil's */
        {"11QBasicMutex", STACK_LOCK},

        /* Threads queue here while one of them initialises something. */
        {"__cxa_guard_acquire", STACK_LOCK},
        {"pthread_once", STACK_LOCK},
};

/* Functions that use a semaphore to wait for work, or for a thread's end. */
static const char *const idle_callers[] = {
        "14PosixSemaphore", /* HotSpot's */
        "PyEvent_Wait",
};

/* Words in any other name. They are only hints: how threads use the futex may overrule them. */
static const struct clue words[] = {
        {"idle", STACK_LIKELY_IDLE},
        {"park", STACK_LIKELY_IDLE},
        {"cond", STACK_LIKELY_IDLE},
        {"barrier", STACK_LIKELY_IDLE},
        {"lock", STACK_LIKELY_LOCK},
        {"mutex", STACK_LIKELY_LOCK},
        {"rwlock", STACK_LIKELY_LOCK},
        {"pthread_create", STACK_LIKELY_LOCK}, /* musl locks its list of threads */
        {"pthread_exit", STACK_LIKELY_LOCK},
};

/* A word starts with a capital, or after a character that is not a letter. */
static bool has_word(const char *name, const char *word)
{
	for (const char *at = name; (at = strcasestr(at, word)); at++)
		if (at == name || !isalpha((unsigned char)at[-1]) || isupper((unsigned char)*at))
			return true;
	return false;
}

void locks_index_names(struct locks *locks, struct image *img)
{
	size_t count;

	image_ranges(img, &count);
	pthread_mutex_lock(&locks->mutex);
	map_put(&locks->indexed_images, image_serial(img), locks);
	pthread_mutex_unlock(&locks->mutex);
}

/* The object at addr, if its symbols have been read already. A thread is waiting for the answer, so
 * there is no time to read them now. */
static const struct layout_object *indexed_object(struct locks *locks, const struct layout *layout,
                                                  uint64_t addr)
{
	const struct layout_object *object = layout_find(layout, addr);

	if (!object || !object->image)
		return NULL;
	pthread_mutex_lock(&locks->mutex);
	bool is_indexed = map_get(&locks->indexed_images, image_serial(object->image));

	pthread_mutex_unlock(&locks->mutex);
	return is_indexed ? object : NULL;
}

static const char *name_in(const struct layout_object *object, uint64_t addr)
{
	const struct code_range *range =
	        object ? image_range_at(object->image, addr - object->bias) : NULL;

	return range && range->symbol ? range->symbol->name : "";
}

uint8_t locks_role_of_futex(struct locks *locks, const struct stack *stack)
{
	enum lock_stack_role known = STACK_UNKNOWN, hinted = STACK_UNKNOWN;
	enum lock_kind call_kind = LOCK_NONE;

	for (size_t i = 0; i < stack->depth && i < TELLING_FRAMES; i++) {
		uint64_t site = unwind_frame_site(&stack->frames[i]);
		const struct layout_object *object = indexed_object(locks, stack->layout, site);
		union lock_probe probe = locks_probe_at(locks, stack->layout, site);

		if (!call_kind && probe.action == ACTION_ACQUIRE)
			call_kind = probe.kind;
		if (!object)
			continue;
		const char *name = name_in(object, site);

		/* A condition wait from before the attach is taking its mutex back. */
		if (probe.action == ACTION_WAIT_FOR_CONDITION)
			return STACK_IDLE;
		for (size_t k = 0; !known && k < ARRAY_SIZE(known_names); k++)
			if (strstr(name, known_names[k].text))
				known = known_names[k].role;
		for (size_t k = 0; !hinted && i < HINTING_FRAMES && k < ARRAY_SIZE(words); k++)
			if (has_word(name, words[k].text))
				hinted = words[k].role;
		/* OpenMP's threads wait for each other all the time, in code that is stripped. */
		if (!known && !i && strstr(image_name(object->image), "libgomp"))
			known = STACK_IDLE_UNLESS_TAKEN;
	}
	return (known ?: hinted) | call_kind << LOCK_ROLE_BITS;
}

static const char *name_of_frame(struct locks *locks, const struct stack *stack, size_t i)
{
	uint64_t site = unwind_frame_site(&stack->frames[i]);

	return name_in(indexed_object(locks, stack->layout, site), site);
}

/* Up to 3.12, a thread of CPython holds a lock for its whole life, and a join waits for that. The
 * functions that release it are often stripped, but no Python code is left on the stack by then. */
static bool ends_python_thread(struct locks *locks, const struct stack *stack)
{
	if (!stack->depth || stack->depth > PYTHON_EXIT_FRAMES_MAX)
		return false;
	const struct layout_object *object =
	        indexed_object(locks, stack->layout, unwind_frame_site(stack->frames));

	if (!object || !strstr(basename(object->path), "python"))
		return false;
	for (size_t i = 0; i < stack->depth; i++)
		if (strstr(name_of_frame(locks, stack, i), "PyEval_"))
			return false;
	return true;
}

/* Whether a semaphore is part of a lock, which may park each waiter on a semaphore of its own, as
 * PostgreSQL's do. CPython's "locks" do not count, since they also serve its queues and events. */
static bool is_inside_lock(struct locks *locks, const struct stack *stack)
{
	for (size_t i = 0; i < stack->depth && i < HINTING_FRAMES; i++) {
		const char *name = name_of_frame(locks, stack, i);

		if (strstr(name, "PyThread_"))
			return false;
		if (has_word(name, "lock") || has_word(name, "mutex"))
			return true;
	}
	return false;
}

enum lock_stack_role locks_role_of_call(struct locks *locks, const struct stack *stack,
                                        uint64_t argument)
{
	const struct layout_object *object = indexed_object(locks, stack->layout, argument);
	const struct variable *variable =
	        object ? image_variable_at(object->image, argument - object->bias) : NULL;

	if (variable &&
	    (strcmp(variable->name, "_PyRuntime") == 0 || strcmp(variable->name, "gil_cond") == 0))
		return STACK_IN_CPYTHON;
	for (size_t i = 0; i < stack->depth && i < HINTING_FRAMES; i++) {
		const char *name = name_of_frame(locks, stack, i);

		for (size_t k = 0; k < ARRAY_SIZE(idle_callers); k++)
			if (strstr(name, idle_callers[k]))
				return STACK_IDLE;
	}
	if (ends_python_thread(locks, stack))
		return STACK_ENDS_THREAD;
	return is_inside_lock(locks, stack) ? STACK_LIKELY_LOCK : STACK_UNKNOWN;
}
