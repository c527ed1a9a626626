/* Joins a session to the engine: plants its probes, and fires those that the daemon sees. */
#include "analyses/script/service.h"

#include <string.h>
#include <sys/syscall.h>

#include "analyses/script/facts.h"
#include "analyses/script/provider.h"
#include "analyses/script/salvage.h"
#include "analyses/script/session_private.h"
#include "analyses/script/spaces.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"
#include "daemon/service.h"
#include "sampler/sampler.h"
#include "tracer/proc/layout.h"

#define BACKLOG_LIMIT (4 << 20)
#define WRITE_LIMIT (16 << 20)
#define REFUSALS_NAMED 5

/* A profile-N probe. */
struct sampling {
	struct session *session;
	const struct probe *probe;
	struct sampler *sampler;
	struct worker *worker;
	struct thread *stand_in; /* for a thread that has ended since its sample was taken */
};

struct running {
	struct host *host;
	struct session *session;
	VEC(struct sampling *) samplings;
	bool begun, started;
	uint64_t saved_drains;

	pthread_mutex_t lock;  /* for the rest */
	struct worker *worker; /* for stopped threads */
	struct map refused;    /* the offsets of the probes that could not be planted */
};

static bool wants_layouts(const struct script *script)
{
	return script->names_addresses || script->requests & 1U << VM_USER_STACK;
}

static void learn_layout(struct session *session, pid_t pid, struct layout *layout)
{
	if (wants_layouts(session->script))
		spaces_learn(session->spaces, spaces_current(session->spaces, pid), layout);
}

/* ---- Planting ---- */

static bool overrides(const struct script *script, const struct probe *probe)
{
	vec_foreach (clause, &probe->clauses)
		if (script->clauses.items[*clause].overrides)
			return true;
	return false;
}

/* The address is 0 if the probe cannot be planted, or not yet. */
static struct want want_of(struct choice *choice, const struct probe *probe)
{
	const struct probe_code *code = &probe->code;

	if (!probe->offset)
		return (struct want){0};
	return (struct want){.addr = code->is_ifunc ? choice_resolve(choice, code->addr)
	                                            : code->addr,
	                     .consumer = {CONSUMER_SCRIPT, code->moment, probe->offset},
	                     .may_trap = code->is_named,
	                     .semaphore = code->semaphore};
}

static void want_overrider(struct running *running, struct choice *choice,
                           const struct probe *probe)
{
	if (probe->code.moment != ON_ENTRY || !overrides(running->session->script, probe) ||
	    !probe_can_override(probe))
		return;
	struct want want = want_of(choice, probe);

	want.all_or_none = true;
	want.consumer.moment = ON_RETURN;
	want.consumer.id |= SCRIPT_OVERRIDER;
	if (want.addr)
		choice_want(choice, &want);
}

/* A script that pairs entries with returns would go wrong with only one of the two. */
static bool is_one_of_pair(const struct map *moments, const struct probe *probe)
{
	return probe->code.moment != ON_INSTRUCTION &&
	       map_get(&moments[ON_ENTRY], probe->code.addr) &&
	       map_get(&moments[ON_RETURN], probe->code.addr);
}

static void want_probe(struct running *running, struct choice *choice, const struct probe *probe,
                       bool is_paired)
{
	struct want want = want_of(choice, probe);

	want.all_or_none = is_paired || overrides(running->session->script, probe);
	if (!probe->offset)
		host_warn(running->host,
		          "there is no room for so many probes, and some are not enabled; "
		          "narrow the descriptions");
	if (!want.addr)
		return;
	choice_want(choice, &want);
	if (probe->code.companion_semaphore) {
		want.semaphore = probe->code.companion_semaphore;
		want.consumer.id = 0; /* which has no clauses */
		choice_want(choice, &want);
	}
}

static void choose(void *context, struct choice *choice)
{
	struct running *running = context;
	struct script_probes *probes = running->session->probes;
	struct probe_object object = {choice_pid(choice), choice_path(choice), NULL,
	                              choice_is_program(choice)};
	probe_vec found = {0};
	struct map moments[ON_INSTRUCTION + 1] = {0}; /* the probes of each, by address */

	if (!probes_may_lie_in(probes, &object) || !(object.image = choice_image(choice)))
		return;
	probes_in_object(probes, &object, &found);
	/* Consumers run in this order, so a return probe sees a result that has been replaced. */
	vec_foreach (probe, &found)
		want_overrider(running, choice, *probe);
	vec_foreach (probe, &found)
		map_put(&moments[(*probe)->code.moment], (*probe)->code.addr, *probe);
	vec_foreach (probe, &found)
		want_probe(running, choice, *probe, is_one_of_pair(moments, *probe));
	for (size_t i = 0; i < ARRAY_SIZE(moments); i++)
		map_free(&moments[i]);
	vec_free(&found);
}

static void placed(void *context, const struct consumer *consumer, const struct verdict *verdict)
{
	struct running *running = context;
	const struct probe *probe =
	        verdict->engine == PROBE_NONE
	                ? probes_by_offset(running->session->probes, consumer->id)
	                : NULL;

	if (!probe)
		return;
	pthread_mutex_lock(&running->lock);
	if (!map_get(&running->refused, consumer->id) && running->refused.count < REFUSALS_NAMED)
		host_warn(running->host, "%s:%s:%s:%s is not enabled: %s", probe->names[0],
		          probe->names[1], probe->names[2], probe->names[3],
		          verdict->reason ? verdict->reason : "it cannot be probed");
	map_put(&running->refused, consumer->id, (void *)probe);
	pthread_mutex_unlock(&running->lock);
}

/* ---- Stopped threads ---- */

/* If it is true, leave() must follow. */
static bool enter(struct running *running, struct tracee *tracee, struct firing *firing)
{
	struct session *session = running->session;
	struct thread *thread = threads_find(session, tracee_pid(tracee), tracee_tid(tracee));

	if (!thread) {
		__atomic_fetch_add(&session->root->unserved, 1, __ATOMIC_RELAXED);
		return false;
	}
	pthread_mutex_lock(&running->lock);
	firing_start(firing, session, running->worker, thread);
	firing->tracee = tracee;
	return true;
}

static void leave(struct running *running)
{
	pthread_mutex_unlock(&running->lock);
}

static bool write_for(struct firing *firing, uint64_t to, uint64_t from, uint64_t size)
{
	void *bytes = size && size <= WRITE_LIMIT ? mem_zalloc(size) : NULL;
	bool done = bytes && tracee_read(firing->tracee, from, bytes, size) == size &&
	            firing_write(&firing->vm, to, bytes, size);

	free(bytes);
	return done;
}

/* A target may ask only what the script could, and the answer is worked out away from its reach. */
static bool request_for(struct firing *firing, const uint64_t args[4])
{
	const struct session *session = firing->session;
	uint64_t request = args[0], offset = args[2], size = args[3];

	if (request > VM_LAST_REQUEST || !(session->script->requests & 1U << request) || size < 8 ||
	    size > session->program->temporaries_size || offset > session->arena->mask - size)
		return false;
	void *answer = mem_zalloc(size);
	bool done = firing_request(&firing->vm, request, args[1], answer, size);

	memcpy(arena_at(session->arena, offset), answer, size);
	free(answer);
	return done;
}

static uint64_t answer(void *context, struct tracee *tracee, uint16_t question,
                       const uint64_t args[4])
{
	struct running *running = context;
	struct firing firing;
	uint64_t result = 0;

	if (!enter(running, tracee, &firing))
		return 0;
	firing.is_asking = true;
	if (question == SCRIPT_ASK_THREAD && threads_equip(running->session, firing.thread))
		result = firing.thread->offset;
	else if (question == SCRIPT_ASK_REQUEST)
		result = request_for(&firing, args);
	else if (question == SCRIPT_ASK_WRITE)
		result = write_for(&firing, args[0], args[1], args[2]);
	else if (question == SCRIPT_ASK_VARIABLE &&
	         (args[0] == VM_VTIMESTAMP || args[0] == VM_UCALLER))
		firing_variable(&firing.vm, args[0], 0, &result);
	leave(running);
	return result;
}

static bool changes_facts(long number)
{
	return number == SYS_setuid || number == SYS_setgid || number == SYS_setreuid ||
	       number == SYS_setregid || number == SYS_setresuid || number == SYS_setresgid ||
	       number == SYS_prctl;
}

static void set_errno(struct thread *thread, int64_t result)
{
	thread->state->last_errno = system_call_failed(result) ? (int32_t)-result : 0;
}

static void system_call(void *context, struct tracee *tracee, const struct system_call *call)
{
	struct running *running = context;
	struct firing firing;

	if (!enter(running, tracee, &firing))
		return;
	firing.call = call;
	if (call->returning) {
		set_errno(firing.thread, call->result);
		if (changes_facts(call->number))
			threads_refresh(running->session, tracee_pid(tracee));
	}
	for (const struct provider *const *each = providers; *each; each++)
		if ((*each)->system_call)
			(*each)->system_call(&firing, call);
	if (firing.overridden)
		tracee_override(tracee, firing.result);
	if (firing.overridden && call->returning)
		set_errno(firing.thread, firing.result);
	leave(running);
}

static void on_signal(void *context, struct tracee *tracee, const siginfo_t *info)
{
	struct firing firing;

	if (!enter(context, tracee, &firing))
		return;
	for (const struct provider *const *each = providers; *each; each++)
		if ((*each)->signal)
			(*each)->signal(&firing, info);
	leave(context);
}

static void life(void *context, struct tracee *tracee, enum life_event event, long detail)
{
	struct running *running = context;
	struct session *session = running->session;
	pid_t pid = tracee_pid(tracee), tid = tracee_tid(tracee);
	struct firing firing;

	if (event == LIFE_EXECUTED) {
		spaces_end(session->spaces, pid);
		threads_retire_process(session, pid, tid);
		threads_refresh(session, pid);
	}
	learn_layout(session, pid, tracee_layout(tracee));
	if (enter(running, tracee, &firing)) {
		for (const struct provider *const *each = providers; *each; each++)
			if ((*each)->life)
				(*each)->life(&firing, event, detail);
		leave(running);
	}
	/* The first thread's variables last until proc:::exit has fired. */
	if (event == LIFE_THREAD_ENDING && tid != pid)
		threads_retire(session, tid);
	if (event == LIFE_PROCESS_ENDING)
		threads_retire_process(session, pid, 0);
}

/* ---- Samples ---- */

static void on_sample(void *context, const struct sample *sample)
{
	struct sampling *sampling = context;
	struct session *session = sampling->session;
	struct thread *thread = threads_known(session, sample->tid);
	bool in_kernel = sample->kernel_depth;
	struct firing firing;

	if (!thread && facts_pid_of(sample->tid))
		thread = threads_find(session, sample->pid, sample->tid);
	if (!thread) {
		thread = sampling->stand_in;
		threads_assign(session, thread, sample->pid, sample->tid);
	}
	learn_layout(session, sample->pid, sample->layout);
	firing_start(&firing, session, sampling->worker, thread);
	firing.sample = sample;
	for (uint64_t i = 0; i < sample->count; i++)
		firing_fire(&firing, sampling->probe,
		            FIRING(in_kernel ? sample->kernel[0] : 0,
		                   in_kernel ? 0 : sample->frames[0].pc));
}

static bool add_samplings(struct running *running, struct error *err)
{
	struct session *session = running->session;
	probe_vec probes = {0};
	bool done = true;

	probes_all(session->probes, &probes);
	vec_foreach (probe, &probes) {
		if ((*probe)->source != SOURCE_SAMPLER)
			continue;
		struct sampling sampling = {session, *probe, sampler_create(session->engine),
		                            threads_add_worker(session), threads_make(session)};

		vec_push(&running->samplings, mem_dup(&sampling, sizeof(sampling)));
		done = done && sampling.worker && sampling.stand_in;
	}
	vec_free(&probes);
	return done || error_set(err, "there is no room for the buffers of so many profile probes");
}

static bool start_samplings(struct running *running, struct error *err)
{
	vec_foreach (each, &running->samplings) {
		const struct sampler_options options = {
		        .period_ns = (*each)->probe->number,
		        .follow = running->session->script->options->follow,
		        .needs_kernel_time = true,
		        .handler = on_sample,
		        .context = *each};

		if (!sampler_start((*each)->sampler, &options, err))
			return false;
	}
	return true;
}

/* ---- The service ---- */

static void publish(void *context, enum delivery kind, const char *bytes, size_t size)
{
	host_publish(context, "script", json_pack("{si}", "kind", kind), bytes, size);
}

static void close_service(void *self)
{
	struct running *running = self;

	vec_foreach (sampling, &running->samplings) {
		sampler_destroy((*sampling)->sampler);
		free(*sampling);
	}
	vec_free(&running->samplings);
	session_free(running->session);
	map_free(&running->refused);
	pthread_mutex_destroy(&running->lock);
	free(running);
}

static void *open_service(struct host *host, const void *config, struct error *err)
{
	struct session_plan plan = *(const struct session_plan *)config;
	struct running *running = mem_zalloc(sizeof(*running));

	plan.sink.deliver = publish;
	plan.sink.context = running->host = host;
	pthread_mutex_init(&running->lock, NULL);
	running->session = session_create(&plan, host_engine(host), err);
	running->worker = running->session ? threads_add_worker(running->session) : NULL;
	if (running->session && !running->worker)
		error_set(err,
		          "there is no room for the script's buffers; lower the bufsize option");
	if (!running->worker) {
		close_service(running);
		return NULL;
	}
	engine_add_analysis(
	        host_engine(host),
	        &(struct analysis){.context = running,
	                           .kind = CONSUMER_SCRIPT,
	                           .constants = plan.script->program,
	                           .constants_size = plan.script->program->size,
	                           .choose = choose,
	                           .placed = placed,
	                           .answer = answer,
	                           .system_call = probes_use(plan.probes, SOURCE_SYSTEM_CALLS)
	                                                  ? system_call
	                                                  : NULL,
	                           .signal = on_signal,
	                           .life = life});
	return running;
}

static bool attached(void *self, struct error *err)
{
	struct running *running = self;

	if (!add_samplings(running, err))
		return false;
	session_begin(running->session);
	running->begun = true;
	return true;
}

static void learn_layouts(struct running *running)
{
	struct session *session = running->session;
	engine_process_vec processes = {0};

	if (wants_layouts(session->script))
		engine_processes(session->engine, &processes);
	vec_foreach (process, &processes) {
		learn_layout(session, process->pid, process->layout);
		if (process == processes.items)
			printer_set_target(session->printer,
			                   spaces_current(session->spaces, process->pid));
		layout_release(process->layout);
	}
	vec_free(&processes);
}

static void run(void *self)
{
	struct running *running = self;

	session_run(running->session, host_backlog(running->host) > BACKLOG_LIMIT);
	if (session_drain_count(running->session) != running->saved_drains)
		host_save_soon(running->host);
	if (session_is_over(running->session))
		host_finish(running->host);
}

static void save(void *self, struct report *report, struct buffer *notes)
{
	struct running *running = self;

	(void)report;
	running->saved_drains = session_drain_count(running->session);
	session_save(running->session, notes);
}

static bool armed(void *self, struct buffer *summary, struct error *err)
{
	struct running *running = self;
	probe_vec probes = {0};

	probes_all(running->session->probes, &probes);
	buffer_printf(summary, "%s probe%s", text_count(probes.count).text,
	              probes.count == 1 ? "" : "s");
	vec_free(&probes);
	if (!start_samplings(running, err))
		return false;
	learn_layouts(running);
	session_start(running->session);
	host_watch(running->host, session_fd(running->session), run, running);
	running->started = true;
	return true;
}

static void tick(void *self)
{
	struct running *running = self;
	const struct script *script = running->session->script;

	if (script->reads_credentials || script->variables & 1U << VM_VTIMESTAMP)
		threads_refresh(running->session, 0);
}

static void detaching(void *self)
{
	struct running *running = self;

	vec_foreach (sampling, &running->samplings)
		sampler_stop((*sampling)->sampler);
	if (running->started)
		host_unwatch(running->host, session_fd(running->session));
	running->started = false;
	session_stop(running->session);
	learn_layouts(running);
}

static void report_gaps(struct running *running)
{
	struct session *session = running->session;

	if (running->refused.count > REFUSALS_NAMED)
		printer_notice(session->printer,
		               "%zu more probes were not enabled; sonde list gives the reasons",
		               running->refused.count - REFUSALS_NAMED);
	vec_foreach (each, &running->samplings) {
		struct sampler_status status = sampler_status((*each)->sampler);
		uint64_t missed = status.in_kernel + status.unsampled;
		const char *name = (*each)->probe->names[VM_NAME];

		if (status.lost)
			printer_notice(session->printer, "%s drops of %s; take a lower rate",
			               text_count(status.lost).text, name);
		if (sampler_is_notable(missed, status.sampled + status.lost + missed))
			printer_notice(session->printer,
			               "%s drops of %s, for CPU time that could not be sampled",
			               text_count(missed).text, name);
	}
}

/* A description that was let through for a command's later libraries may have been wrong. */
static bool all_have_matched(struct session *session)
{
	bool all = true;

	vec_foreach (clause, &session->script->clauses) {
		for (const struct script_description *each = clause->descriptions; each;
		     each = each->next) {
			if (session->script->options->zdefs ||
			    probes_matched(session->probes, each))
				continue;
			printer_notice(session->printer,
			               "probe description %s does not match any probes in what the "
			               "command has loaded; -Z allows that",
			               each->text);
			all = false;
		}
	}
	return all;
}

static void detached(void *self)
{
	struct running *running = self;

	if (!running->begun)
		return;
	running->begun = false;
	report_gaps(running);
	int status = session_end(running->session);

	if (!all_have_matched(running->session) && !status)
		status = EXIT_FAILURE;
	host_publish(running->host, "script-end", json_pack("{si}", "status", status), NULL, 0);
}

const struct service script_service = {
        .name = "script",
        .open = open_service,
        .attached = attached,
        .armed = armed,
        .tick = tick,
        .detaching = detaching,
        .detached = detached,
        .save = save,
        .salvage = session_salvage,
        .close = close_service,
};
