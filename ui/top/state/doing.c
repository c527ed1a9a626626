#include "ui/top/state/doing.h"

#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "base/strings.h"

enum {
	FRAMES_SHOWN_MOST = 1024, /* only a damaged report has more */
	FRAMES_READ = 14, /* from the system call outwards, to the code that chose to wait */
};

/* Each list of words has a space on both sides of each. */
static const char waits_for_events[] =
        " accept accept4 epoll_wait epoll_pwait epoll_pwait2 futex futex_waitv io_getevents "
        "io_pgetevents io_uring_enter mq_timedreceive msgrcv pause poll ppoll pselect6 "
        "restart_syscall rt_sigsuspend rt_sigtimedwait select ";
static const char polls[] = " poll ppoll pselect6 select ";
static const char waits_for_locks_or_disks[] =
        " fcntl fdatasync flock fsync msync sync sync_file_range syncfs ";

/* The methods by which the libraries of Java and Python wait for a queue, a condition or a thread.
 */
static const char methods_that_await[] = " _wait_for_tstate_lock _worker await awaitDone "
                                         "awaitFulfill awaitNanos awaitWork join poll "
                                         "take wait wait0 waitForReferencePendingList ";

static bool is_among(const char *word, const char *list)
{
	char spaced[64];

	return snprintf(spaced, sizeof(spaced), " %s ", word) < (int)sizeof(spaced) &&
	       strstr(list, spaced);
}

static bool speaks_of_sleep(const struct report_frame *frame)
{
	return strcasestr(frame->name, "sleep") && !starts_with(frame->name, "runtime.");
}

static bool speaks_of_lock(const struct report_frame *frame)
{
	for (const char *at = frame->name; (at = strcasestr(at, "lock")); at++)
		if ((at == frame->name || *at == 'L' || !strchr("bBcC", at[-1])) &&
		    !starts_with(at, "locked"))
			return true;
	return false;
}

static bool speaks_of_condition(const struct report_frame *frame)
{
	return strstr(frame->name, "_cond_") || strstr(frame->name, "Condvar") ||
	       strstr(frame->name, "condition_variable");
}

static bool speaks_of_listening(const struct report_frame *frame)
{
	return strcasestr(frame->name, "accept") || strcasestr(frame->name, "select");
}

static bool is_interpreted(const struct report_frame *frame)
{
	return frame->runtime == RUNTIME_JAVA || frame->runtime == RUNTIME_PYTHON;
}

static bool awaits(const struct report_frame *frame)
{
	const char *dot = strrchr(frame->name, '.');

	return is_interpreted(frame) && is_among(dot ? dot + 1 : frame->name, methods_that_await);
}

static bool takes_go_lock(const struct report_frame *frame)
{
	return strstr(frame->name, "Mutex).");
}

static bool any_frame(const report_stack *stack, bool (*fits)(const struct report_frame *frame))
{
	for (size_t i = 0; i < MIN_OF(stack->count, FRAMES_READ); i++)
		if (fits(&stack->items[i]))
			return true;
	return false;
}

static bool is_in_native_condition(const report_stack *stack)
{
	return any_frame(stack, speaks_of_condition) && !any_frame(stack, is_interpreted);
}

/* Java's monitors and Python's locks are built on conditions, and leave no name on the stack. */
static enum doing doing_in_futex(const report_stack *stack)
{
	if (any_frame(stack, is_interpreted))
		return any_frame(stack, awaits) ? DOING_NOTHING : DOING_STUCK;
	return any_frame(stack, speaks_of_lock) ? DOING_STUCK : DOING_NOTHING;
}

/* Whether it waits on one socket, by its address or else by its protocol. */
static bool is_on_connection(const struct report_sample *sample)
{
	const char *on = sample->on ?: "";

	return *on && !strstr(on, " or ") && !starts_with(on, "/dev/") &&
	       (strchr("0123456789[/@", *on) || strstr(on, " socket"));
}

/* That takes in a poll or a select of nothing. */
static bool is_asleep(const struct report_sample *sample)
{
	return sample->on && strcmp(sample->on, "sleep") == 0;
}

/* A function may be named for sleeping and yet watch descriptors, as a server's main loop does. */
static bool is_in_sleeping_function(const struct report_sample *sample)
{
	return any_frame(&sample->stack, speaks_of_sleep) &&
	       !(sample->on && is_among(sample->syscall ?: "", polls));
}

/* A program that has locks of its own sleeps until they are free. */
static enum doing doing_in_sleep(const report_stack *stack)
{
	return any_frame(stack, speaks_of_lock) && !any_frame(stack, is_interpreted)
	               ? DOING_STUCK
	               : DOING_BLOCKED;
}

enum doing doing_of(const struct report_sample *sample)
{
	const report_stack *stack = &sample->stack;
	const char *call = sample->syscall ?: "";
	bool is_in_go_runtime = stack->count && starts_with(stack->items[0].name, "runtime.");

	if (!sample->waiting)
		return DOING_RUNNING;
	if (is_in_native_condition(stack))
		return DOING_NOTHING;
	if (is_in_sleeping_function(sample) || (is_asleep(sample) && !is_in_go_runtime))
		return doing_in_sleep(stack);
	if (is_in_go_runtime)
		return any_frame(stack, takes_go_lock) ? DOING_STUCK : DOING_NOTHING;
	if (is_among(call, waits_for_locks_or_disks))
		return DOING_STUCK;
	if (!is_among(call, waits_for_events))
		return DOING_BLOCKED;
	if (starts_with(call, "futex"))
		return doing_in_futex(stack);
	/* A read with a time-out is a poll of one connection. */
	return is_among(call, polls) && is_on_connection(sample) &&
	                       !any_frame(stack, speaks_of_listening)
	               ? DOING_BLOCKED
	               : DOING_NOTHING;
}

struct doing_text doing_text(const struct report_sample *sample, enum doing doing)
{
	const char *verb = doing == DOING_NOTHING ? "waiting" : "blocked";
	const char *call = sample->syscall ?: "futex";
	struct doing_text out = {"running"};

	if (doing == DOING_RUNNING)
		return out;
	if (sample->on && !is_asleep(sample))
		snprintf(out.text, sizeof(out.text), "%s on %s", verb, sample->on);
	else if (doing == DOING_STUCK && !is_among(call, waits_for_locks_or_disks))
		snprintf(out.text, sizeof(out.text), "%s on a lock", verb);
	else if (doing == DOING_BLOCKED && sample->syscall && is_among(call, waits_for_events))
		snprintf(out.text, sizeof(out.text), "%s in a sleep", verb);
	else if (sample->syscall)
		snprintf(out.text, sizeof(out.text), "%s in %s", verb, sample->syscall);
	else
		snprintf(out.text, sizeof(out.text), "%s", verb);
	return out;
}

static bool is_inside_library(const struct report_frame *frame)
{
	return starts_with(frame->name, "__") || starts_with(frame->name, "pthread_") ||
	       starts_with(frame->name, "lll_") || starts_with(frame->name, "futex_");
}

/* The frames of a wait that say no more than its system call. Under Java or Python, all the native
 * frames of a futex are such. */
static size_t count_inner_workings(const struct report_sample *sample)
{
	const report_stack *stack = &sample->stack;
	size_t count = 0;

	if (!sample->waiting)
		return 0;
	if (starts_with(sample->syscall ?: "", "futex") && any_frame(stack, is_interpreted))
		while (!is_interpreted(&stack->items[count]))
			count++;
	else
		while (count + 1 < stack->count && (starts_with(stack->items[count].name, "__") ||
		                                    is_inside_library(&stack->items[count + 1])))
			count++;
	return count;
}

report_stack stack_without_start(const report_stack *stack, size_t first)
{
	static const char starters[] = " __clone __clone3 __libc_start_call_main __libc_start_main "
	                               "__libc_start_main_impl _start clone clone3 start_thread ";
	size_t end = MIN_OF(stack->count, first + FRAMES_SHOWN_MOST);

	while (end > first + 1 && is_among(stack->items[end - 1].name, starters))
		end--;
	return end ? (report_stack){.items = stack->items + first, .count = end - first}
	           : (report_stack){0};
}

report_stack doing_frames(const struct report_sample *sample)
{
	return stack_without_start(&sample->stack, count_inner_workings(sample));
}

bool frame_is_named(const struct report_frame *frame)
{
	return !strstr(frame->name, ":0x") && !strstr(frame->name, "+0x") && frame->name[0] != '[';
}

bool frame_is_telling(const struct report_frame *frame)
{
	return frame_is_named(frame) && frame->name[0] != '_' && !strcasestr(frame->name, "wait");
}

bool frame_is_own(const struct report_frame *frame)
{
	static const char *const packages[] = {"java.", "javax.",   "jdk.",
	                                       "sun.",  "com.sun.", "runtime."};
	static const char *const folders[] = {"/lib/python", "/usr/include/",  "/usr/lib/",
	                                      "/rustc/",     "/node_modules/", "/go/src/"};

	for (size_t i = 0; i < ARRAY_SIZE(packages); i++)
		if (starts_with(frame->name, packages[i]))
			return false;
	if (frame->runtime == RUNTIME_JAVA)
		return !strstr(frame->name, "$$Lambda");
	/* Distributions build their libraries with relative paths. */
	if (!frame->file || (!frame->runtime && frame->file[0] != '/') || frame->file[0] == '<' ||
	    starts_with(frame->file, "node:"))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		if (strstr(frame->file, folders[i]))
			return false;
	return true;
}
