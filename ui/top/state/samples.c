#include "ui/top/state/samples.h"

#include <string.h>

#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"

#define RARE_NAME "[rare stacks]"

enum {
	BLURRED_PARTS = 8, /* a stack loses this part of its frames at a time */
	WHOLE_ROWS_MOST = 12000,
	CALLERS_DEPTH = 6,
};

static uint64_t place_of(const struct report_sample *sample)
{
	size_t depth = sample->waiting ? sample->stack.count : MIN_OF(sample->stack.count, 1);
	uint64_t hash = sample->waiting;

	for (size_t i = 0; i < depth; i++)
		hash = map_hash(sample->stack.items[i].name, strlen(sample->stack.items[i].name),
		                hash);
	return hash;
}

static struct sample_facts facts_of(const struct report_sample *sample)
{
	return (struct sample_facts){doing_of(sample), place_of(sample)};
}

/* Takes the sample over. */
static void set_add(struct sample_set *set, struct report_sample sample, struct sample_facts facts)
{
	report_samples_add(&set->rows, &set->index, sample);
	if (set->facts.count < set->rows.count)
		vec_push(&set->facts, facts);
}

static void set_free(struct sample_set *set)
{
	report_samples_free(&set->rows);
	vec_free(&set->facts);
	map_free(&set->index);
}

/* Takes one more detail from a row: its callers' lines and a thread that has ended, or else its
 * innermost frames. */
static void blur(struct report_sample *sample, const struct map *living)
{
	report_stack *stack = &sample->stack;
	bool has_changed =
	        sample->tid && (!map_get(living, (uint64_t)sample->tid) || stack->count == 1);

	if (has_changed)
		sample->tid = 0;
	for (size_t i = 1; i < stack->count; i++) {
		has_changed |= stack->items[i].line;
		stack->items[i].line = 0;
	}
	if (has_changed)
		return;
	if (stack->count > 1 && strcmp(stack->items[0].name, RARE_NAME) == 0)
		report_stack_drop_inner(stack, 1 + stack->count / BLURRED_PARTS);
	report_frame_free(&stack->items[0]);
	stack->items[0] = report_frame_make((struct report_frame){.name = RARE_NAME});
	free(sample->on);
	sample->on = NULL;
}

/* Merges the rarest rows until there is room again. No time is lost, and outer frames keep theirs.
 */
static void make_room(struct sample_set *whole, const struct vitals *vitals)
{
	struct map living = {0};

	vec_foreach (thread, &vitals->threads)
		map_put(&living, (uint64_t)thread->tid, thread);
	for (uint64_t rare = 1; whole->rows.count > WHOLE_ROWS_MOST * 2 / 3;
	     rare = count_add(rare, 1 + rare / 4)) {
		struct sample_set old = *whole;

		*whole = (struct sample_set){0};
		for (size_t i = 0; i < old.rows.count; i++) {
			if (old.rows.items[i].count <= rare)
				blur(&old.rows.items[i], &living);
			set_add(whole, old.rows.items[i], old.facts.items[i]);
		}
		old.rows.count = 0;
		set_free(&old);
	}
	map_free(&living);
}

void samples_add(struct samples *samples, report_samples *rows, uint32_t second,
                 const struct vitals *vitals)
{
	for (uint32_t i = 0; i < MIN_OF(second - samples->second, RECENT_SECONDS); i++)
		set_free(&samples->seconds[(second - i) % RECENT_SECONDS]);
	samples->second = second;
	vec_foreach (row, rows) {
		struct sample_facts facts = facts_of(row);

		set_add(&samples->whole, report_sample_copy(row), facts);
		set_add(&samples->seconds[second % RECENT_SECONDS], *row, facts);
	}
	vec_free(rows);
	if (samples->whole.rows.count > WHOLE_ROWS_MOST)
		make_room(&samples->whole, vitals);
}

void samples_load(struct samples *samples, report_samples *rows)
{
	vec_foreach (row, rows)
		set_add(&samples->whole, *row, facts_of(row));
	vec_free(rows);
}

void samples_free(struct samples *samples)
{
	for (size_t i = 0; i < RECENT_SECONDS; i++)
		set_free(&samples->seconds[i]);
	set_free(&samples->whole);
}

void samples_visit(const struct samples *samples, enum window window, sample_visitor *visit,
                   void *context)
{
	const struct sample_set *sets = window == WINDOW_WHOLE ? &samples->whole : samples->seconds;

	for (size_t s = 0; s < (window == WINDOW_WHOLE ? 1 : RECENT_SECONDS); s++)
		for (size_t i = 0; i < sets[s].rows.count; i++)
			visit(&sets[s].rows.items[i], &sets[s].facts.items[i], context);
}

struct description {
	const char *name;
	struct report_profile *profile;
	struct map callers, lines;
};

/* The compiler's copy of a kernel function, such as f.isra.0, counts as that function. */
static bool is_named(const struct report_frame *frame, const char *name)
{
	size_t length = strcspn(frame->name, ".");

	return strcmp(frame->name, name) == 0 ||
	       (frame->runtime == RUNTIME_KERNEL && strncmp(frame->name, name, length) == 0 &&
	        strcmp(name + length, KERNEL_MARK) == 0);
}

/* Under recursion, the callers are those of the outermost call, and the line is the innermost's. */
static void describe(const struct report_sample *sample, const struct sample_facts *facts,
                     void *context)
{
	struct description *description = context;
	const report_stack *stack = &sample->stack;
	struct report_sample own = {.count = sample->count};
	size_t above = 0;

	(void)facts;
	for (size_t i = 0; i < stack->count; i++) {
		if (!is_named(&stack->items[i], description->name))
			continue;
		if (!above)
			vec_push(&own.stack, report_frame_share(&stack->items[i]));
		above = i + 1;
	}
	if (!above)
		return;

	report_stack callers = {.items = stack->items + above, .count = stack->count - above};

	report_samples_add(&description->profile->own_lines, &description->lines, own);
	if (callers.count)
		report_samples_add(
		        &description->profile->samples, &description->callers,
		        (struct report_sample){.stack = report_stack_top(&callers, CALLERS_DEPTH),
		                               .count = sample->count});
}

void samples_describe(const struct samples *samples, enum window window, const char *name,
                      struct report_profile *profile)
{
	struct description description = {.name = name, .profile = profile};

	samples_visit(samples, window, describe, &description);
	map_free(&description.callers);
	map_free(&description.lines);
}
