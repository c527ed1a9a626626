/* Creating and ending the engine and its three threads. */
#include <errno.h>
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "breakpoints/patch/calibrate.h"
#include "engine/concerns/interrupted_calls.h"
#include "engine/concerns/layout_wait.h"
#include "engine/concerns/outside_writes.h"
#include "engine/concerns/step_aside.h"
#include "engine/state/images.h"
#include "engine/stops/lifetime.h"
#include "engine/stops/stop_loop.h"
#include "engine/tasks/arm_and_detach.h"
#include "engine/tasks/space_task.h"
#include "symbols/download.h"
#include "symbols/image.h"

enum {
	BELL_POLL_NS = 200000,
	IDLE_BELL_POLL_NS = 2000000, /* once the bell has been silent for BUSY_POLLS */
	BUSY_POLLS = 500,
};

/* A futex cannot be polled, so this thread turns the agent's doorbell into something that can. */
static void *run_bell(void *context)
{
	struct engine *engine = context;
	uint32_t *doorbell = &engine->shared.arena.header->doorbell, seen = 0;
	uint64_t silent_polls = 0;

	while (!engine->quitting) {
		uint64_t poll_ns = silent_polls++ < BUSY_POLLS ? BELL_POLL_NS : IDLE_BELL_POLL_NS;
		struct timespec patience = clock_timespec(engine->polls_bell ? poll_ns : NS_PER_S);

		syscall(SYS_futex, doorbell, FUTEX_WAIT, seen, &patience);
		uint32_t now = __atomic_load_n(doorbell, __ATOMIC_ACQUIRE);

		if (now != seen && !atomic_exchange(&engine->bell_rang, true))
			eventfd_write(engine->wake_fd, 1);
		if (now != seen)
			silent_polls = 0;
		seen = now;
	}
	return NULL;
}

/* Makes the arena's owner word a robust futex. The kernel marks it when this thread dies, before it
 * lets go of the tracees, and that is how the agent knows that the daemon is gone. */
static void own_arena(struct engine *engine)
{
	static __thread struct robust_list_head head;
	static __thread struct robust_list entry;
	uint32_t *owner = &engine->shared.arena.header->owner;

	*owner = engine->owner = (uint32_t)gettid();
	head.list.next = &entry;
	entry.next = &head.list;
	head.futex_offset = (long)((uintptr_t)owner - (uintptr_t)&entry);
	syscall(SYS_set_robust_list, &head, sizeof(head));
}

static void warn_if_cut(struct engine *engine)
{
	if (!engine->shared.cuts || engine->warned.cut_arena)
		return;
	engine->warned.cut_arena = true;
	engine_warn(engine, 0, "something cut sonde's file %s short, so the figures are wrong",
	            engine->shared.path);
}

static void *run_ptrace(void *context)
{
	static const struct download_patience no_patience;
	struct engine *engine = context;

	own_arena(engine);
	download_set_own_patience(&no_patience);
	while (!engine->quitting) {
		bool busy = space_task_advance_any(engine);

		busy |= jobs_run_next(engine);
		caller_wait_check(engine);
		warn_if_cut(engine);
		outside_writes_patrol(engine);
		uint64_t glance_ns = interrupted_calls_glance(engine);
		uint64_t poll_ns = busy ? 1 : step_aside_poll(engine);

		stop_loop_turn(engine, poll_ns && glance_ns ? MIN_OF(poll_ns, glance_ns)
		                                            : poll_ns | glance_ns);
	}
	return NULL;
}

static void choose_again(struct engine *engine, void *img)
{
	vec_foreach (each, &engine->spaces) {
		struct space *space = *each;
		const struct tracee *tracee = space_any_thread(space);

		if (tracee && !tracee->process->muted && !engine->detaching)
			vec_foreach (object, &space->patch_set.objects)
				if ((*object)->image == img)
					space->tasks.goals |= TASK_CHOOSE;
	}
}

static void on_late_debug_file(void *engine, struct image *img)
{
	if (image_is_stripped(img))
		engine_warn(engine, 0,
		            "the debug file of %.300s came only after that was loaded, so the "
		            "functions that it does not export lack their earlier calls",
		            image_path(img));
	jobs_try(engine, choose_again, img);
}

/* Each traced process takes a descriptor, and so does each file that it has loaded. */
static void allow_many_files(void)
{
	struct rlimit files;

	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
}

static void close_descriptors(struct engine *engine)
{
	const int fds[] = {engine->signal_fd, engine->wake_fd, engine->events.fd};

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	shared_arena_destroy(&engine->shared);
}

static void stop_threads(struct engine *engine)
{
	const pthread_t threads[] = {engine->ptrace_thread, engine->bell_thread};
	uint32_t *doorbell = &engine->shared.arena.header->doorbell;

	engine->quitting = true;
	eventfd_write(engine->wake_fd, 1);
	__atomic_fetch_add(doorbell, 1, __ATOMIC_SEQ_CST);
	syscall(SYS_futex, doorbell, FUTEX_WAKE, INT32_MAX);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		if (threads[i])
			pthread_join(threads[i], NULL);
	worker_quit(&engine->worker);
	if (engine->worker_thread)
		pthread_join(engine->worker_thread, NULL);
}

static int start_threads(struct engine *engine)
{
	sigset_t all, before;

	sigfillset(&all);
	sigdelset(&all, SIGBUS); /* see shared_arena_move */
	pthread_sigmask(SIG_BLOCK, &all, &before);
	int code = pthread_create(&engine->worker_thread, NULL, worker_main, engine);

	code = code ? code : pthread_create(&engine->bell_thread, NULL, run_bell, engine);
	code = code ? code : pthread_create(&engine->ptrace_thread, NULL, run_ptrace, engine);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return code;
}

struct engine *engine_create(const struct engine_options *options, struct error *err)
{
	struct engine *engine = mem_zalloc(sizeof(*engine));
	sigset_t child;
	int code;

	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	signal(SIGCHLD, SIG_DFL); /* if it were ignored, none would be sent */
	pthread_sigmask(SIG_BLOCK, &child, NULL);
	allow_many_files();
	engine->view = (struct view){.whole = engine, .bit = UINT64_MAX};
	engine->options = *options;
	pthread_mutex_init(&engine->lock, NULL);
	pthread_mutex_init(&engine->blocks.visit_lock, NULL);
	pthread_cond_init(&engine->changed, NULL);
	pthread_mutex_init(&engine->worker.lock, NULL);
	pthread_cond_init(&engine->worker.changed, NULL);
	engine->signal_fd = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK);
	engine->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	engine->events.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	code = engine->signal_fd < 0 || engine->wake_fd < 0 || engine->events.fd < 0 ? errno : 0;
	if (shared_arena_create(&engine->shared, err)) {
		calibrate(&engine->config);
		code = code ? code : start_threads(engine);
		if (!code) {
			download_on_late(on_late_debug_file, engine);
			return engine;
		}
		error_set_errno(err, code, "cannot start the tracer");
		stop_threads(engine);
	}
	close_descriptors(engine);
	free(engine);
	return NULL;
}

void engine_destroy(struct engine *engine)
{
	if (!engine)
		return;
	caller_wait_until_all_are_gone(engine);
	download_on_late(NULL, NULL);
	stop_threads(engine);
	while (engine->tracees.count) /* the kernel has let these go */
		lifetime_end_thread(map_next(&engine->tracees, NULL)->value, false);
	layout_wait_free_all(engine);
	images_free(engine);
	map_free_with_values(&engine->orphans);
	vec_foreach (block, &engine->blocks.in_use)
		free(*block);
	map_free(&engine->tracees);
	vec_free(&engine->analyses);
	vec_free(&engine->processes);
	vec_free(&engine->spaces);
	vec_free(&engine->events.queue);
	vec_free(&engine->blocks.in_use);
	vec_free(&engine->blocks.spare);
	vec_free(&engine->views.all);
	vec_free(&engine->pieces.taken);
	vec_free(&engine->pieces.retired);
	vec_free(&engine->pieces.spare);
	vec_free(&engine->set_aside.pids);
	close_descriptors(engine);
	free(engine);
}
