/* The life of the lock analysis, and its engine callbacks. */
#include "analyses/locks/private.h"

#include "analyses/locks/go.h"
#include "analyses/locks/java.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/mem.h"
#include "engine/loaded.h"
#include "report/kinds/locks.h"
#include "symbols/lookup/pattern.h"

uint64_t locks_now_ns(const struct locks *locks)
{
	return locks->stop_ns
	               ?: engine_ticks_to_ns(locks->engine, engine_ticks(locks->engine) -
	                                                            locks->constants.start_ticks);
}

static void on_placed(void *context, const struct consumer *consumer, const struct verdict *verdict)
{
	struct locks *locks = context;
	union lock_probe probe = {.id = consumer->id};

	pthread_mutex_lock(&locks->mutex);
	if (verdict->engine == PROBE_NONE && probe.kind == LOCK_FUTEX)
		locks->misses_futexes |= probe.sees_waits;
	else if (verdict->engine == PROBE_NONE)
		locks->refusal = verdict->reason;
	locks->has_traps |= (verdict->engine & PROBE_TRAP) != 0;
	pthread_mutex_unlock(&locks->mutex);
}

static uint64_t on_question(void *context, struct tracee *tracee, uint16_t question,
                            const uint64_t args[4])
{
	if (question == ASK_STACK)
		return locks_learn_stack(context, tracee, args);
	if (question == ASK_JAVA_LOCK)
		return locks_java_answer(context, tracee, args);
	if (question == ASK_LOCK_REGION)
		locks_learn_region(context, tracee, args[0]);
	if (question == ASK_LOCK_CALL)
		locks_learn_call(context, tracee, args);
	return 0;
}

static void on_life(void *context, struct tracee *tracee, enum life_event event, long detail)
{
	(void)detail;
	if (event == LIFE_THREAD_ENDING || event == LIFE_EXECUTED)
		locks_end_thread(context, tracee);
	if (event == LIFE_PROCESS_ENDING || event == LIFE_EXECUTED)
		locks_end_goroutines(context, tracee);
}

static void locks_close(void *self)
{
	struct locks *locks = self;

	vec_foreach (function, &locks->custom)
		pattern_free(function->pattern);
	vec_free(&locks->custom);
	map_free(&locks->functions);
	vec_free(&locks->function_list);
	map_free(&locks->futex_ends);
	map_free(&locks->indexed_images);
	map_free_with_values(&locks->given_names);
	dict_free(&locks->java_rows);
	free(locks->unplaced_lock);
	locks_free_stacks(locks);
	locks_free_deadlocks(locks);
	locks_go_free_waiters(locks);
	vec_free(&locks->spaces);
	vec_free(&locks->awake_waiters);
	vec_free(&locks->episodes);
	pthread_mutex_destroy(&locks->mutex);
	free(locks);
}

static bool add_custom(struct locks *locks, const word_vec *patterns, enum lock_action action,
                       struct error *err)
{
	vec_foreach (text, patterns) {
		struct pattern *pattern = pattern_parse(*text, err);

		if (!pattern)
			return false;
		vec_push(&locks->custom, (struct custom_function){pattern, action, false});
	}
	return true;
}

static void *locks_open(struct host *host, const void *config, struct error *err)
{
	const struct locks_config *options = config;
	struct locks *locks = mem_zalloc(sizeof(*locks));
	struct engine *engine = host_engine(host);

	locks->host = host;
	locks->engine = engine;
	locks->follows = host_follows(host);
	locks->joins_trace = host_is_under_way(host);
	pthread_mutex_init(&locks->mutex, NULL);
	if (!add_custom(locks, &options->acquire, ACTION_ACQUIRE, err) ||
	    !add_custom(locks, &options->release, ACTION_RELEASE, err))
		goto fail;
	locks->constants =
	        (struct locks_constants){.start_ticks = engine_ticks(engine),
	                                 .tables = host_allocate(host, sizeof(struct lock_tables)),
	                                 .records_all = options->all,
	                                 .shares_memory = host_has_several_processes(host)};
	if (!locks->constants.tables) {
		error_set(err, "this trace has no memory left for locks; run 'sonde locks' alone");
		goto fail;
	}
	locks->start_unix_ns = clock_read_ns(CLOCK_REALTIME);
	locks->tables = arena_at(engine_arena(engine), locks->constants.tables);
	locks->shows_native = options->native;
	locks->stacks = stack_tree_create(&locks->tables->stacks, locks_edit_stack, locks);
	engine_add_analysis(engine, &(struct analysis){.context = locks,
	                                               .kind = CONSUMER_LOCKS,
	                                               .reads_ledger = true,
	                                               .id_out = &locks->instance,
	                                               .constants = &locks->constants,
	                                               .constants_size = sizeof(locks->constants),
	                                               .choose = locks_choose,
	                                               .placed = on_placed,
	                                               .answer = on_question,
	                                               .life = on_life});
	if (locks->instance)
		return locks;
	error_set(err, ENGINE_NO_SLOT);
fail:
	locks_close(locks);
	return NULL;
}

static bool locks_armed(void *self, struct buffer *summary, struct error *err)
{
	struct locks *locks = self;
	const struct pattern *missed = NULL;

	pthread_mutex_lock(&locks->mutex);
	size_t probed = locks->probed;

	vec_foreach (function, &locks->custom)
		if (!function->matched && !missed)
			missed = function->pattern;
	pthread_mutex_unlock(&locks->mutex);
	buffer_printf(summary, "locks");
	if (host_launched(locks->host)) {
		if (locks->joins_trace)
			locks_adopt_waiters(locks);
		return true;
	}
	if (missed && !locks->follows)
		return loaded_explain_miss(locks->engine, missed, err);
	if (!probed && !locks->follows)
		return error_set(err, "%s", locks_none_found);
	locks_adopt_waiters(locks);
	return true;
}

static void locks_tick(void *self)
{
	struct locks *locks = self;

	locks_drain_episodes(locks, false);
	locks_release_files(locks);
	/* With several processes, the guardian often cannot name the stacks, and shows the last
	 * checkpoint's rows instead. So keep the checkpoint fresh. */
	if (locks->constants.shares_memory)
		host_save_soon(locks->host);
	if (!host_tracing(locks->host))
		return;
	locks_go_check_waiters(locks);
	locks_adopt_awake_waiters(locks);
	locks_find_deadlocks(locks);
}

static void locks_detaching(void *self)
{
	locks_go_check_waiters(self);
	locks_find_deadlocks(self);
}

static void locks_detached(void *self)
{
	struct locks *locks = self;

	locks->stop_ns = locks_now_ns(locks);
}

static void report_on_locks(void *self, const json_t *params, struct report *report)
{
	locks_report(self, json_is_true(json_object_get(params, "brief")), report);
}

const char locks_none_found[] =
        "the program has no lock functions or futex calls that sonde can probe; if it has locks of "
        "its own, name their functions with --acquire and --release";

static bool wants_kernel(const void *config)
{
	return ((const struct locks_config *)config)->kernel;
}

const struct service locks_service = {
        .name = "locks",
        .command = &locks_command,
        .kind = &report_kind_locks,
        .in_kernel = &kernel_locks_service,
        .wants_kernel = wants_kernel,
        .open = locks_open,
        .armed = locks_armed,
        .tick = locks_tick,
        .detaching = locks_detaching,
        .detached = locks_detached,
        .report = report_on_locks,
        .save = locks_save,
        .salvage = locks_salvage,
        .close = locks_close,
};
