#include "analyses/watch/overview.h"

#include "analyses/watch/batch.h"
#include "analyses/watch/vitals.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "daemon/service.h"
#include "engine/loaded.h"
#include "engine/overhead.h"
#include "kernel/kernel.h"
#include "sampler/sampler.h"
#include "tracer/wait_target.h"

#define LEASE_NS (5 * NS_PER_S)

/* Once naming has taken this long, the rest of a batch goes without lines, so that a large
 * program's debug information is read bit by bit and the viewer keeps answering keys. */
#define NAMING_NS (700 * NS_PER_MS)

/* The share of the target's time that stops may take before samples become rarer, and below which
 * they become more frequent again. It is judged at this interval. */
#define COSTLY_SHARE 0.007
#define CHEAP_SHARE 0.002
#define JUDGING_NS (4 * NS_PER_S)

enum {
	EASE_MOST = 4,
	TABLE_BYTES_FULL = 8 << 20, /* then the next samples go to a new table */
	TABLE_BYTES_MAX = 8 * TABLE_BYTES_FULL,

	/* With more threads than this, samples are taken less often, so that the daemon's work
	 * stays about the same. */
	THREADS_AT_FULL_RATE = 48,
};

/* What tells samples apart. In a dict's key, the text of what the thread waits on follows it. */
struct tally_key {
	uint32_t stack;
	int32_t tid, system_call, waiting;
};

struct subscriber {
	uint64_t client, until_ns;
	json_t *batches;
};

struct watch_overview {
	struct host *host;
	struct kernel *kernel; /* NULL if processes are attached to */
	struct sampler *sampler;
	uint64_t stride;    /* how many counts a period stands for; 0 unless it is sampling */
	uint64_t unsampled; /* in the sampler's earlier runs */
	uint64_t ease;      /* how many times rarer the samples are, for what they cost */
	struct engine_costs judged;
	VEC(struct subscriber) subscribers;
	struct vitals_reader vitals;

	pthread_mutex_t lock; /* guards the rest */
	struct stack_table *table;
	struct dict tallies; /* the counts since the last batch */
};

struct watch_overview *watch_overview_create(struct host *host)
{
	struct watch_overview *overview = mem_zalloc(sizeof(*overview));

	overview->host = host;
	overview->ease = 1;
	overview->kernel = host_engine(host) ? NULL : host_kernel(host, NULL);
	overview->sampler = overview->kernel ? sampler_create_in_kernel(overview->kernel)
	                                     : sampler_create(host_engine(host));
	overview->table = stack_table_create(STACK_BY_ADDRESS, TABLE_BYTES_MAX);
	pthread_mutex_init(&overview->lock, NULL);
	return overview;
}

void watch_overview_destroy(struct watch_overview *overview)
{
	sampler_destroy(overview->sampler);
	vec_foreach (subscriber, &overview->subscribers)
		json_decref(subscriber->batches);
	vec_free(&overview->subscribers);
	vitals_reader_free(&overview->vitals);
	stack_table_free(overview->table);
	dict_free(&overview->tallies);
	pthread_mutex_destroy(&overview->lock);
	free(overview);
}

/* ---- Sampling ---- */

static void on_sample(void *context, const struct sample *sample)
{
	struct watch_overview *overview = context;
	struct stack stack = sample->stack;
	struct buffer key = {0};

	if (!overview->kernel || sample->waiting)
		stack.kernel_depth = 0;
	pthread_mutex_lock(&overview->lock);
	buffer_add(&key,
	           &(struct tally_key){stack_intern(overview->table, &stack),
	                               sample->is_parked ? 0 : sample->tid,
	                               (int32_t)sample->system_call, sample->waiting},
	           sizeof(struct tally_key));
	buffer_printf(&key, "%s", sample->on ?: "");

	struct dict_entry *tally =
	        dict_add(&overview->tallies, (struct dict_key){key.data, key.size, 0});

	tally->value = (void *)((uintptr_t)tally->value + sample->count * overview->stride);
	pthread_mutex_unlock(&overview->lock);
	buffer_free(&key);
}

static uint64_t count_unsampled(const struct watch_overview *overview)
{
	struct sampler_status status = sampler_status(overview->sampler);

	return overview->unsampled + (status.unsampled + status.lost) * overview->stride;
}

void watch_overview_stop(struct watch_overview *overview)
{
	sampler_stop(overview->sampler);
	overview->unsampled = count_unsampled(overview);
	overview->stride = 0;
}

/* A stop costs many times more on a crowded machine than on a quiet one, so it is measured. A
 * target that mostly waits is judged against half a core. */
static void judge_cost(struct watch_overview *overview)
{
	struct engine_costs now = costs_lately(host_engine(overview->host)),
	                    then = overview->judged;
	uint64_t span_ns = count_subtract(now.at_ns, then.at_ns);

	if (overview->stride && span_ns < JUDGING_NS)
		return;
	overview->judged = now;
	if (!overview->stride)
		return;

	uint64_t lost_ns = count_subtract(count_subtract(now.stops_ns, then.stops_ns),
	                                  count_subtract(now.trap_stops_ns, then.trap_stops_ns));
	double share = (double)lost_ns /
	               (double)MAX_OF(count_subtract(now.cpu_ns, then.cpu_ns), span_ns / 2);

	if (share > COSTLY_SHARE && overview->ease < EASE_MOST)
		overview->ease *= 2;
	else if (share < CHEAP_SHARE && overview->ease > 1)
		overview->ease /= 2;
}

/* The kernel engine stops no thread, and does nothing for one while it waits. */
static uint64_t choose_stride(struct watch_overview *overview)
{
	if (overview->kernel)
		return 1;
	judge_cost(overview);

	uint64_t crowding = overview->vitals.latest.threads.count / THREADS_AT_FULL_RATE + 1;

	return MIN_OF(crowding * overview->ease, OVERVIEW_HZ);
}

/* The sampler is started again only when its period would double or halve. */
static bool keep_sampling(struct watch_overview *overview, struct error *err)
{
	uint64_t stride = choose_stride(overview);

	if (overview->stride && stride < 2 * overview->stride && overview->stride < 2 * stride)
		return true;
	watch_overview_stop(overview);
	overview->stride = stride;
	if (sampler_start(overview->sampler,
	                  &(struct sampler_options){.period_ns = stride * NS_PER_S / OVERVIEW_HZ,
	                                            .wall = true,
	                                            .names_waits = true,
	                                            .grouping = host_is_system(overview->host)
	                                                                ? GROUP_BY_PROGRAM
	                                                                : GROUP_BY_NOTHING,
	                                            .follow = host_follows(overview->host),
	                                            .handler = on_sample,
	                                            .context = overview},
	                  err))
		return true;
	overview->stride = 0;
	return false;
}

void watch_overview_tick(struct watch_overview *overview)
{
	for (size_t i = overview->subscribers.count; i--;) {
		if (clock_now_ns() < overview->subscribers.items[i].until_ns)
			continue;
		json_decref(overview->subscribers.items[i].batches);
		vec_swap_remove(&overview->subscribers, i);
	}
	if (overview->subscribers.count || !overview->stride)
		return;
	watch_overview_stop(overview);
	dict_free(&overview->tallies);
}

uint64_t watch_overview_cost_ns(const struct watch_overview *overview)
{
	return sampler_status(overview->sampler).cost_ns;
}

/* ---- Answering ---- */

static void add_tally(struct watch_overview *overview, const struct stack_table *table,
                      struct dict_entry *tally, bool lines, struct batch_writer *writer)
{
	struct tally_key key;
	stack_places places = {0};

	memcpy(&key, tally->bytes, sizeof(key));

	struct report_sample sample = {.count = (uintptr_t)tally->value,
	                               .tid = key.tid,
	                               .waiting = key.waiting,
	                               .syscall = system_call_name(key.system_call),
	                               .on = tally->size > sizeof(key) ? tally->bytes + sizeof(key)
	                                                               : NULL};

	pthread_mutex_lock(&overview->lock);
	stack_copy_places(table, key.stack, &places);
	pthread_mutex_unlock(&overview->lock);
	batch_add(writer, &sample, &places, lines);
	free(sample.syscall);
	vec_free(&places);
}

/* The lock is not held while frames are named, which can take long. */
static json_t *take_batch(struct watch_overview *overview)
{
	uint64_t until_ns = clock_now_ns() + NAMING_NS;
	struct batch_writer writer = {0};

	pthread_mutex_lock(&overview->lock);
	struct stack_table *table = overview->table;
	struct dict tallies = overview->tallies;
	bool is_full = stack_table_bytes(table) > TABLE_BYTES_FULL;

	overview->tallies = (struct dict){0};
	if (is_full)
		overview->table = stack_table_create(STACK_BY_ADDRESS, TABLE_BYTES_MAX);
	pthread_mutex_unlock(&overview->lock);

	vec_foreach (tally, &tallies.entries)
		add_tally(overview, table, *tally, clock_now_ns() < until_ns, &writer);
	dict_free(&tallies);
	if (is_full)
		stack_table_free(table);

	pthread_mutex_lock(&overview->lock);
	stack_table_trim_shared(overview->table, &overview->lock);
	pthread_mutex_unlock(&overview->lock);
	return batch_finish(&writer);
}

void watch_list_processes(struct host *host, pid_vec *out)
{
	if (host_is_system(host)) {
		proc_list_processes(out);
	} else if (!host_engine(host)) {
		kernel_targets(host_kernel(host, NULL), out);
	} else {
		struct loaded loaded = loaded_read(host_engine(host));

		vec_foreach (process, &loaded.processes)
			if (process->traced)
				vec_push(out, process->pid);
		loaded_free(&loaded);
	}
}

static void read_vitals(struct watch_overview *overview)
{
	bool is_system = host_is_system(overview->host);
	pid_vec pids = {0};

	watch_list_processes(overview->host, &pids);
	if (pids.count)
		vitals_read(&overview->vitals, &pids, is_system || host_follows(overview->host));
	vec_free(&pids);
}

static struct subscriber *subscriber_of(struct watch_overview *overview, uint64_t client)
{
	vec_foreach (subscriber, &overview->subscribers)
		if (subscriber->client == client)
			return subscriber;
	vec_push(&overview->subscribers, (struct subscriber){client, 0, json_array()});
	return vec_last(&overview->subscribers);
}

bool watch_overview_serve(struct watch_overview *overview, struct request *request,
                          struct error *err)
{
	if (host_tracing(overview->host)) {
		read_vitals(overview);
		if (!keep_sampling(overview, err))
			return false;
		sampler_catch_up(overview->sampler);
	}

	struct subscriber *asker = subscriber_of(overview, request->client);
	json_t *batch = take_batch(overview);

	if (batch)
		vec_foreach (subscriber, &overview->subscribers)
			json_array_append(subscriber->batches, batch);
	json_decref(batch);
	json_object_set_new(request->result, "batches", asker->batches);
	json_object_set_new(request->result, "vitals", vitals_to_json(&overview->vitals.latest));
	json_object_set_new(request->result, "unsampled",
	                    json_integer((json_int_t)count_unsampled(overview)));
	asker->batches = json_array();
	asker->until_ns = clock_now_ns() + LEASE_NS;
	return true;
}
