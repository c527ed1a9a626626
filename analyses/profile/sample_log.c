#include "analyses/profile/sample_log.h"

#include <string.h>

#include "agent/arena.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/map.h"
#include "daemon/service.h"
#include "engine/engine.h"
#include "report/report_json.h"

enum {
	TEXT_SIZE = 8 << 20
};

/* The daemon may die at any instant, so it fills in the end that is not in use, and then switches
 * to it. `reserved` says how far it may have got with overwriting the text. */
struct shared_log {
	struct sample_log ends[2];
	uint64_t in_use, reserved;
	char text[TEXT_SIZE];
};

struct sample_log sample_log_open(struct host *host)
{
	return (struct sample_log){.offset = host_allocate(host, sizeof(struct shared_log))};
}

void sample_log_add(struct sample_log *log, const struct arena *arena, const struct report *report,
                    struct sample_gaps gaps)
{
	struct shared_log *shared = arena_follow(arena, log->offset);
	struct buffer text = {0};

	log->gaps = gaps;
	if (!shared)
		return;
	if (report_profile(report)->samples.count)
		report_to_json(report, &text);
	__atomic_store_n(&shared->reserved, log->size + text.size, __ATOMIC_SEQ_CST);
	for (size_t i = 0; i < text.size; i++)
		shared->text[log->size++ % TEXT_SIZE] = text.data[i];
	buffer_free(&text);
	log->time_ns = clock_now_ns();

	uint64_t spare = !shared->in_use;

	shared->ends[spare] = *log;
	__atomic_store_n(&shared->in_use, spare, __ATOMIC_SEQ_CST);
}

bool sample_log_is_filling(const struct sample_log *log, const struct sample_log *saved)
{
	return log->size - saved->size > TEXT_SIZE / 4;
}

static void move_samples(report_samples *from, report_samples *into, struct map *rows)
{
	vec_foreach (sample, from)
		report_samples_add(into, rows, *sample);
	vec_free(from);
}

/* Each report ends with a newline, and has none before that. */
static bool read_samples(const struct buffer *text, report_samples *samples, struct map *rows)
{
	for (size_t at = 0, size; at < text->size; at += size) {
		const char *end = memchr(text->data + at, '\n', text->size - at);
		struct report part;

		size = end ? (size_t)(end - text->data) + 1 - at : 0;
		if (!size || !report_from_json(text->data + at, size, &part, NULL))
			return false;
		if (part.kind == &report_kind_profile)
			move_samples(&report_profile(&part)->samples, samples, rows);
		report_free(&part);
	}
	return true;
}

struct sample_log sample_log_replay(const struct sample_log *saved, const struct arena *arena,
                                    struct report *report)
{
	const struct shared_log *shared = arena_follow(arena, saved->offset);

	if (!shared)
		return *saved;
	struct sample_log end = shared->ends[shared->in_use % 2];

	if (MAX_OF(end.size - saved->size, shared->reserved - saved->size) > TEXT_SIZE)
		return *saved;
	struct report all = {.kind = &report_kind_profile};
	report_samples *samples = &report_profile(&all)->samples;
	struct buffer text = {0};
	struct map rows = {0};

	for (uint64_t at = saved->size; at < end.size; at++)
		buffer_add(&text, &shared->text[at % TEXT_SIZE], 1);
	if (read_samples(&text, samples, &rows)) {
		move_samples(&report_profile(report)->samples, samples, &rows);
		report_profile(report)->samples = *samples;
		*samples = (report_samples){0};
	} else {
		end = *saved;
	}
	report_free(&all);
	map_free(&rows);
	buffer_free(&text);
	return end;
}
