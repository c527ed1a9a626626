/* How the causes of slow calls are saved and merged, and put on a timeline. */
#include "report/kinds/time_why.h"

#include "base/json.h"
#include "base/mem.h"
#include "report/fields.h"

uint64_t report_why_total_ns(const struct report_why *why)
{
	return count_add(count_add(why->cpu_ns, why->runnable_ns),
	                 count_add(why->blocked_ns, why->unseen_ns));
}

static int compare_episodes(const void *left, const void *right)
{
	const struct why_episode *a = left, *b = right;

	return COMPARE(a->at_ns, b->at_ns) ?: COMPARE(a->duration_ns, b->duration_ns);
}

#define RECORD struct why_episode
static const struct field episode_fields[] = {
        FIELD(at_ns, COUNT, REQUIRED),
        FIELD(duration_ns, COUNT, REQUIRED),
};
static const struct schema episode_schema = SCHEMA(episode_fields, .compare = compare_episodes);
#undef RECORD

static int compare_causes(const void *left, const void *right)
{
	const struct report_cause *a = left, *b = right;

	return COMPARE(b->ns, a->ns) ?: report_compare_text(a->syscall, b->syscall)
	       ?: report_compare_text(a->on, b->on) ?: COMPARE(a->holder, b->holder)
	       ?: report_compare_stacks(&a->stack, &b->stack);
}

static char *text_of_wait(const void *wait)
{
	return report_wait_text(wait);
}

#define RECORD struct report_cause
static const struct field wait_fields[] = {
        FIELD(syscall, STRING, ALWAYS, .key = KEY_NAME),
        FIELD(on, STRING, ALWAYS, .key = KEY_NAME),
        FIELD(holder, ID, .key = KEY_NAME),
        FIELD(under, STRING),
        DERIVED_TEXT("text", text_of_wait),
        NAMED_FIELD("wait_ns", ns, COUNT, REQUIRED, SUM),
        FIELD(stack, STACK, ALWAYS, .key = KEY_NAME),
        FIELD(episodes, LIST, .items = &episode_schema),
};
const struct schema report_wait_schema = SCHEMA(wait_fields, .compare = compare_causes);

static const struct field running_fields[] = {
        FIELD(under, STRING),
        NAMED_FIELD("cpu_ns", ns, COUNT, REQUIRED, SUM),
        FIELD(stack, STACK, ALWAYS, .key = KEY_NAME),
};
const struct schema report_running_schema = SCHEMA(running_fields, .compare = compare_causes);
#undef RECORD

static void drop_empty(const struct schema *schema, report_causes *causes)
{
	for (size_t i = causes->count; i--;) {
		if (!causes->items[i].ns) {
			schema_free(schema, &causes->items[i]);
			vec_swap_remove(causes, i);
		}
	}
}

static void drop_earlier_causes(void *record, const void *earlier)
{
	struct report_why *why = record;

	(void)earlier;
	drop_empty(&report_wait_schema, &why->waits);
	drop_empty(&report_running_schema, &why->running);
}

static char *sentence_of(const void *why)
{
	return report_why_sentence(why);
}

#define RECORD struct report_why
static const struct field why_fields[] = {
        FIELD(calls, COUNT, SUM),
        FIELD(cpu_ns, COUNT, REQUIRED, SUM),
        FIELD(runnable_ns, COUNT, REQUIRED, SUM),
        FIELD(blocked_ns, COUNT, REQUIRED, SUM),
        FIELD(unseen_ns, COUNT, REQUIRED, SUM),
        DERIVED_TEXT("summary", sentence_of),
        FIELD(waits, LIST, ALWAYS, SUM, .items = &report_wait_schema),
        FIELD(running, LIST, ALWAYS, SUM, .items = &report_running_schema),
        FIELD(runnable_episodes, LIST, .items = &episode_schema),
};
const struct schema report_why_schema = SCHEMA(why_fields, .after_subtract = drop_earlier_causes);
#undef RECORD

/* ---- The timeline ---- */

json_t *report_why_details(const struct report_why *why)
{
	char *sentence = report_why_sentence(why);
	json_t *details = json_pack(
	        "{sosIsIsIsI}", "summary", json_text(sentence), "cpu_ns", (json_int_t)why->cpu_ns,
	        "runnable_ns", (json_int_t)why->runnable_ns, "blocked_ns",
	        (json_int_t)why->blocked_ns, "unseen_ns", (json_int_t)why->unseen_ns);

	free(sentence);
	return details;
}

static void add_episodes(const why_episodes *episodes, struct timeline_event call,
                         timeline_events *events)
{
	vec_foreach (episode, episodes) {
		struct timeline_event event = call;

		if (episode->at_ns >= call.duration_ns)
			continue;
		event.name = mem_strdup(call.name);
		event.start_unix_ns = count_add(call.start_unix_ns, episode->at_ns);
		event.duration_ns = MIN_OF(episode->duration_ns, call.duration_ns - episode->at_ns);
		vec_push(events, event);
	}
}

void report_why_add_events(const struct report_why *why, struct timeline_event call,
                           timeline_events *events)
{
	static const report_stack no_stack;
	char runnable[] = "waiting for a processor";

	call.details = NULL;
	call.category = "blocked";
	vec_foreach (wait, &why->waits) {
		call.name = report_wait_text(wait);
		call.stack = &wait->stack;
		add_episodes(&wait->episodes, call, events);
		free(call.name);
	}
	call.category = "runnable";
	call.name = runnable;
	call.stack = &no_stack;
	add_episodes(&why->runnable_episodes, call, events);
}

static int by_thread_then_time(const void *left, const void *right)
{
	const struct timeline_event *a = left, *b = right;

	return COMPARE(a->pid, b->pid) ?: COMPARE(a->tid, b->tid)
	       ?: COMPARE(a->start_unix_ns, b->start_unix_ns)
	       ?: COMPARE(b->duration_ns, a->duration_ns) ?: report_compare_text(a->name, b->name);
}

void report_why_drop_repeats(timeline_events *events, size_t first)
{
	size_t kept = first + 1;

	if (events->count <= first)
		return;
	qsort(events->items + first, events->count - first, sizeof(*events->items),
	      by_thread_then_time);
	for (size_t i = kept; i < events->count; i++) {
		struct timeline_event event = events->items[i], *last = &events->items[kept - 1];
		bool is_same_thread = event.pid == last->pid && event.tid == last->tid;
		uint64_t end_ns = count_add(last->start_unix_ns, last->duration_ns);
		uint64_t shared_ns =
		        is_same_thread ? count_subtract(end_ns, event.start_unix_ns) : 0;

		if (shared_ns > event.duration_ns / 2) {
			free(event.name);
			continue;
		}
		/* Each call has its own reading of the clock, so neighbours may overlap a little.
		 */
		event.start_unix_ns += shared_ns;
		event.duration_ns -= shared_ns;
		events->items[kept++] = event;
	}
	events->count = kept;
}
