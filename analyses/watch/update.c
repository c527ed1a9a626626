#include "analyses/watch/update.h"

#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/mem.h"
#include "base/varint.h"
#include "report/kinds/time.h"
#include "report/report_json.h"

static void put_text(struct buffer *out, const char *text)
{
	size_t size = text ? strlen(text) + 1 : 0;

	varint_add(out, size);
	if (size)
		buffer_add(out, text, size);
}

static void put_histogram(struct buffer *out, const struct histogram *histogram)
{
	uint8_t bytes[BUCKET_COUNT * 2 * VARINT_SIZE_MAX], *at = bytes;
	unsigned next = 0;

	varint_add(out, histogram->bins.count);
	vec_foreach (bin, &histogram->bins) {
		at = varint_encode(varint_encode(at, bin->bucket - next), bin->count);
		next = bin->bucket + 1;
	}
	buffer_add(out, bytes, (size_t)(at - bytes));
}

static void put_thread(struct buffer *out, const struct report_thread_figures *thread)
{
	varint_add(out, (uint32_t)thread->tid);
	varint_add(out, thread->calls);
	varint_add(out, thread->returns);
	varint_add(out, thread->total_ns);
	varint_add(out, thread->nested_ns);
	varint_add(out, thread->error_ns);
	varint_add(out, thread->self_ns);
	varint_add(out, thread->max_ns);
	put_histogram(out, &thread->histogram);
}

enum function_state {
	IS_PAUSED = 1 << 0,
	IS_APPROXIMATE = 1 << 1,
};

static void put_function(struct buffer *out, const struct report_function *function)
{
	varint_add(out, function->id);
	put_text(out, function->name);
	put_text(out, function->object);
	put_text(out, function->location);
	put_text(out, function->reason);
	put_text(out, function->note);
	varint_add(out, function->engine);
	varint_add(out, (function->paused ? IS_PAUSED : 0) |
	                        (function->approximate || function->at_least ? IS_APPROXIMATE : 0));
	varint_add(out, function->paused_ns);
	varint_add(out, function->calls);
	varint_add(out, function->returns);
	varint_add(out, function->total_ns);
	varint_add(out, function->nested_ns);
	varint_add(out, function->error_ns);
	varint_add(out, function->self_ns);
	varint_add(out, function->max_ns);
	put_histogram(out, &function->histogram);
	varint_add(out, function->threads.count);
	vec_foreach (thread, &function->threads)
		put_thread(out, thread);
}

static void put_report(struct buffer *out, const struct report *report)
{
	struct buffer json = {0};

	report_to_json(report, &json);
	put_text(out, buffer_text(&json));
	buffer_free(&json);
}

void watch_update_pack(struct watch_update *update, struct buffer *out)
{
	struct report_time *time = report_time(&update->report);
	size_t function_count = time->functions.count;

	/* The functions are packed below, so they are hidden from the JSON. */
	time->functions.count = 0;
	put_report(out, &update->report);
	time->functions.count = function_count;
	varint_add(out, report_time(&update->focus)->functions.count);
	if (report_time(&update->focus)->functions.count)
		put_report(out, &update->focus);
	varint_add(out, update->since);
	varint_add(out, update->thread_count);
	varint_add(out, update->has_locks);
	varint_add(out, update->gone.count);
	vec_foreach (id, &update->gone)
		varint_add(out, *id);
	varint_add(out, update->flights.count);
	vec_foreach (flight, &update->flights) {
		varint_add(out, flight->id);
		varint_add(out, flight->count);
		varint_add(out, flight->oldest_ns);
		varint_add(out, flight->is_older);
	}
	varint_add(out, report_time(&update->report)->functions.count);
	vec_foreach (function, &report_time(&update->report)->functions)
		put_function(out, function);
}

/* Once it has failed it yields zeros, so that only the end need be checked. */
struct reader {
	const uint8_t *at, *end;
	bool failed;
};

static uint64_t fail(struct reader *reader)
{
	reader->at = reader->end;
	reader->failed = true;
	return 0;
}

static inline uint64_t get(struct reader *reader)
{
	uint64_t number;

	return varint_decode(&reader->at, reader->end, &number) ? number : fail(reader);
}

/* A count of things that take a byte or more each. */
static size_t get_count(struct reader *reader)
{
	uint64_t count = get(reader);

	return count <= (size_t)(reader->end - reader->at) ? count : fail(reader);
}

static const char *borrow_text(struct reader *reader)
{
	size_t size = get_count(reader);
	const char *text = (const char *)reader->at;

	if (!size)
		return NULL;
	if (text[size - 1]) {
		fail(reader);
		return NULL;
	}
	reader->at += size;
	return text;
}

static char *get_text(struct reader *reader)
{
	const char *text = borrow_text(reader);

	return text ? mem_strdup(text) : NULL;
}

static void get_histogram(struct reader *reader, struct histogram *histogram)
{
	size_t count = get_count(reader);
	unsigned next = 0;

	if (count && count <= BUCKET_COUNT)
		vec_reserve(&histogram->bins, count);
	while (count--) {
		uint64_t gap = get(reader), calls = get(reader);

		if (gap >= BUCKET_COUNT - next || !calls || calls > INT64_MAX ||
		    histogram->bins.count == histogram->bins.capacity) {
			fail(reader);
			return;
		}
		next += (unsigned)gap;
		histogram->bins.items[histogram->bins.count++] =
		        (struct histogram_bin){next++, calls};
		histogram->count = count_add(histogram->count, calls);
	}
}

static struct report_thread_figures get_thread(struct reader *reader)
{
	struct report_thread_figures thread = {.tid = (int)get(reader)};

	thread.calls = get(reader);
	thread.returns = get(reader);
	thread.total_ns = get(reader);
	thread.nested_ns = get(reader);
	thread.error_ns = get(reader);
	thread.self_ns = get(reader);
	thread.max_ns = get(reader);
	get_histogram(reader, &thread.histogram);
	return thread;
}

static struct report_function get_function(struct reader *reader)
{
	struct report_function function = {.id = get(reader)};
	const char *name = borrow_text(reader);

	function.name = mem_strdup(name ? name : "?");
	function.object = get_text(reader);
	function.location = get_text(reader);
	function.reason = get_text(reader);
	function.note = get_text(reader);
	function.engine = get(reader) % (REPORT_ENGINE_KERNEL + 1);
	uint64_t state = get(reader);

	function.paused = state & IS_PAUSED;
	function.approximate = state & IS_APPROXIMATE;
	function.paused_ns = get(reader);
	function.calls = get(reader);
	function.returns = get(reader);
	function.total_ns = get(reader);
	function.nested_ns = get(reader);
	function.error_ns = get(reader);
	function.self_ns = get(reader);
	function.max_ns = get(reader);
	get_histogram(reader, &function.histogram);
	for (size_t n = get_count(reader); n && !reader->failed; n--)
		vec_push(&function.threads, get_thread(reader));
	return function;
}

static void get_report(struct reader *reader, struct report *report)
{
	const char *json = borrow_text(reader);

	if (!json || !report_from_json(json, strlen(json), report, NULL))
		fail(reader);
}

static struct watch_flight get_flight(struct reader *reader)
{
	struct watch_flight flight = {.id = get(reader)};

	flight.count = get(reader);
	flight.oldest_ns = get(reader);
	flight.is_older = get(reader);
	return flight;
}

bool watch_update_unpack(const void *bytes, size_t size, struct watch_update *update,
                         struct error *err)
{
	struct reader reader = {bytes, (const uint8_t *)bytes + size, false};

	*update = (struct watch_update){0};
	get_report(&reader, &update->report);
	if (get(&reader))
		get_report(&reader, &update->focus);
	update->since = get(&reader);
	update->thread_count = get(&reader);
	update->has_locks = get(&reader);
	for (size_t n = get_count(&reader); n && !reader.failed; n--)
		vec_push(&update->gone, get(&reader));
	for (size_t n = get_count(&reader); n && !reader.failed; n--)
		vec_push(&update->flights, get_flight(&reader));
	for (size_t n = get_count(&reader); n && !reader.failed; n--)
		vec_push(&report_time(&update->report)->functions, get_function(&reader));
	if (!reader.failed && reader.at == reader.end)
		return true;
	watch_update_free(update);
	return error_set(err, "cannot read the daemon's figures; is it another version of sonde?");
}

void watch_update_free(struct watch_update *update)
{
	vec_free(&update->gone);
	vec_free(&update->flights);
	report_free(&update->report);
	report_free(&update->focus);
	*update = (struct watch_update){0};
}
