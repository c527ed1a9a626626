#include "ui/formats/narrow.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/near.h"
#include "report/kind.h"
#include "report/text/outline.h"
#include "ui/formats/frame_glob.h"

enum {
	NEAR_NAMES_SHOWN = 3,
	THREAD_NAMES_SHOWN = 8,
	NAME_COLUMNS = 60,
	THREAD_NAME_MOST = 15, /* the bytes that the kernel keeps */
	NOTABLE_PERCENT = 5,
};

struct frame_rule {
	struct frame_glob glob;
	bool is_focus;
	enum name_fit best; /* of all frames so far. Where a whole name fits, parts do not count */
};

/* A name that some frame or thread has. */
struct known_name {
	uint64_t weight;
	struct name_verdict verdicts[]; /* of a frame's name: one for each rule */
};

struct narrower {
	struct narrowing asked;
	char *options; /* as they would be typed */
	VEC(struct frame_rule) rules;
	bool *has_thread; /* for each of asked.threads, whether it has matched */
	struct dict frame_names, thread_names; /* struct known_name */
	uint64_t weight, weight_without_thread;
};

/* A thread of the report in hand. */
struct known_thread {
	const char *name;
	bool is_judged, is_kept;
};

struct pass {
	struct narrower *narrower;
	struct map threads; /* struct known_thread by id */
	uint64_t left_out[STACK_VALUES];
};

static void add_options(struct buffer *out, const char *option, const word_vec *globs)
{
	vec_foreach (glob, globs) {
		const char *quote = strpbrk(*glob, " *?[(<&;|$") ? "'" : "";

		buffer_printf(out, "%s--%s %s%s%s", out->size ? " " : "", option, quote, *glob,
		              quote);
	}
}

struct narrower *narrower_create(const struct narrowing *asked)
{
	struct narrower *narrower = mem_zalloc(sizeof(*narrower));
	struct buffer options = {0};

	narrower->asked = *asked;
	narrower->has_thread = mem_array(asked->threads.count, sizeof(bool));
	vec_foreach (text, &asked->focus)
		vec_push(&narrower->rules, (struct frame_rule){frame_glob_parse(*text), true, 0});
	vec_foreach (text, &asked->ignore)
		vec_push(&narrower->rules, (struct frame_rule){frame_glob_parse(*text), false, 0});
	add_options(&options, "focus", &asked->focus);
	add_options(&options, "ignore", &asked->ignore);
	add_options(&options, "thread", &asked->threads);
	narrower->options = buffer_take(&options);
	return narrower;
}

void narrower_free(struct narrower *narrower)
{
	if (!narrower)
		return;
	vec_foreach (rule, &narrower->rules)
		frame_glob_free(&rule->glob);
	vec_free(&narrower->rules);
	dict_free_with_values(&narrower->frame_names);
	dict_free_with_values(&narrower->thread_names);
	free(narrower->has_thread);
	free(narrower->options);
	free(narrower);
}

/* ---- Frames ---- */

static struct known_name *know_frame_name(struct narrower *narrower, const char *name)
{
	struct dict_entry *entry = dict_add(&narrower->frame_names, dict_text(name, 0));
	struct known_name *known = entry->value;

	if (known)
		return known;
	known = mem_zalloc(sizeof(*known) + narrower->rules.count * sizeof(known->verdicts[0]));
	for (size_t i = 0; i < narrower->rules.count; i++)
		known->verdicts[i] = frame_glob_judge_name(&narrower->rules.items[i].glob, name);
	return entry->value = known;
}

static size_t frame_count(const struct weighted_stack *stack)
{
	return stack->stack->count + (stack->leaf != NULL);
}

static struct report_frame frame_at(const struct weighted_stack *stack, size_t i)
{
	return i < stack->stack->count ? stack->stack->items[i]
	                               : (struct report_frame){.name = stack->leaf};
}

static void survey_frames(const struct weighted_stack *stack, void *context)
{
	struct narrower *narrower = context;

	for (size_t i = 0; i < frame_count(stack); i++) {
		struct report_frame frame = frame_at(stack, i);
		struct known_name *known = know_frame_name(narrower, frame.name);
		const struct name_verdict *verdict = known->verdicts;

		known->weight = count_add(known->weight, stack->values[0]);
		vec_foreach (rule, &narrower->rules) {
			enum name_fit fit = frame_glob_fit(&rule->glob, &frame, *verdict++);

			rule->best = MAX_OF(rule->best, fit);
		}
	}
}

static bool keeps_frames(struct narrower *narrower, const struct weighted_stack *stack)
{
	bool is_in_focus = !narrower->asked.focus.count;

	for (size_t i = 0; narrower->rules.count && i < frame_count(stack); i++) {
		struct report_frame frame = frame_at(stack, i);
		const struct name_verdict *verdict =
		        know_frame_name(narrower, frame.name)->verdicts;

		vec_foreach (rule, &narrower->rules) {
			enum name_fit fit = frame_glob_fit(&rule->glob, &frame, *verdict++);

			if (!fit || fit < rule->best)
				continue;
			if (!rule->is_focus)
				return false;
			is_in_focus = true;
		}
	}
	return is_in_focus;
}

/* ---- Threads ---- */

static void judge_thread(struct narrower *narrower, struct known_thread *thread, const char *id)
{
	for (size_t i = 0; i < narrower->asked.threads.count; i++) {
		const char *glob = narrower->asked.threads.items[i], *name = thread->name ?: id;

		if (!strcmp(glob, id) || !strcmp(glob, name) || !fnmatch(glob, name, 0) ||
		    (!glob[strspn(glob, "0123456789*?[-]")] && !fnmatch(glob, id, 0)))
			thread->is_kept = narrower->has_thread[i] = true;
	}
	thread->is_judged = true;
}

static bool keeps_thread(struct pass *pass, const struct weighted_stack *stack)
{
	struct narrower *narrower = pass->narrower;
	char id[16];

	if (!narrower->asked.threads.count)
		return true;
	narrower->weight = count_add(narrower->weight, stack->values[0]);
	if (!stack->tid) {
		narrower->weight_without_thread =
		        count_add(narrower->weight_without_thread, stack->values[0]);
		return false;
	}
	struct known_thread *thread =
	        map_obtain(&pass->threads, (uint64_t)stack->tid, sizeof(*thread));

	snprintf(id, sizeof(id), "%d", stack->tid);
	if (!thread->is_judged)
		judge_thread(narrower, thread, id);

	struct dict_entry *entry =
	        dict_add(&narrower->thread_names, dict_text(thread->name ?: id, 0));
	struct known_name *known = entry->value = entry->value ?: mem_zalloc(sizeof(*known));

	known->weight = count_add(known->weight, stack->values[0]);
	return thread->is_kept;
}

/* ---- Narrowing ---- */

static bool keeps(const struct weighted_stack *stack, void *context)
{
	struct pass *pass = context;

	if (keeps_thread(pass, stack) && keeps_frames(pass->narrower, stack))
		return true;
	for (size_t i = 0; i < STACK_VALUES; i++)
		pass->left_out[i] = count_add(pass->left_out[i], stack->values[i]);
	return false;
}

static void add_left_out(struct report *report, const char *name, uint64_t amount)
{
	vec_foreach (part, &report->left_out) {
		if (strcmp(part->name, name) == 0) {
			part->amount = count_add(part->amount, amount);
			return;
		}
	}
	vec_push(&report->left_out, (struct report_left_out){mem_strdup(name), amount});
}

void narrower_apply(struct narrower *narrower, struct report *report)
{
	struct pass pass = {.narrower = narrower};

	if (!narrowing_is_asked(&narrower->asked) || !report->kind->keep_stacks)
		return;
	struct stack_legend legend = report->kind->stack_legend(report);

	vec_foreach (thread, &report->threads) {
		struct known_thread *known =
		        map_obtain(&pass.threads, (uint64_t)thread->tid, sizeof(*known));

		known->name = known->name ?: thread->name;
	}
	if (narrower->rules.count)
		report->kind->stacks(report, survey_frames, narrower);
	report->kind->keep_stacks(report, keeps, &pass);
	for (size_t i = 0; i < STACK_VALUES && legend.types[i].name; i++)
		add_left_out(report, legend.types[i].name, pass.left_out[i]);
	report_add_string(&report->narrowed_by, "%s", narrower->options);
	map_free_with_values(&pass.threads);
}

/* ---- Globs that match nothing ---- */

struct offer {
	const char *name;
	size_t distance;
	uint64_t weight;
};

static int nearest_first(const void *left, const void *right)
{
	const struct offer *a = left, *b = right;

	return COMPARE(a->distance, b->distance) ?: COMPARE(b->weight, a->weight)
	       ?: strcmp(a->name, b->name);
}

/* Appends "a, b or c", the nearest and then the heaviest first. Returns how many there are. */
static size_t add_offers(struct buffer *out, const struct dict *names, const char *text,
                         bool only_near, const char *last_joint)
{
	struct frame_glob glob = frame_glob_parse(text);
	VEC(struct offer) offers = {0};

	vec_foreach (entry, &names->entries) {
		struct offer offer = {(*entry)->bytes, frame_glob_distance(&glob, (*entry)->bytes),
		                      ((const struct known_name *)(*entry)->value)->weight};

		if (offer.distance != NEAR_NOT || !only_near)
			vec_push(&offers, offer);
	}
	vec_sort(&offers, nearest_first);

	size_t count = offers.count, most = only_near ? NEAR_NAMES_SHOWN : THREAD_NAMES_SHOWN;
	size_t shown = MIN_OF(count, most);

	for (size_t i = 0; i < shown; i++) {
		char *name = text_shorten(offers.items[i].name, NAME_COLUMNS);
		bool is_last = i + 1 == shown && (only_near || shown == count);

		buffer_printf(out, "%s'%s'", !i ? "" : is_last ? last_joint : ", ", name);
		free(name);
	}
	if (!only_near && shown < count)
		buffer_printf(out, " and %zu more", count - shown);
	vec_free(&offers);
	frame_glob_free(&glob);
	return count;
}

static void warn_of_frame_glob(const struct narrower *narrower, const struct frame_rule *rule,
                               report_strings *warnings)
{
	struct buffer near = {0};
	bool has_near = add_offers(&near, &narrower->frame_names, rule->glob.text, true, " or ");

	report_add_string(warnings, "--%s: no frame matches '%s'%s; %s%s%s",
	                  rule->is_focus ? "focus" : "ignore", rule->glob.text,
	                  rule->glob.file && !rule->glob.first_line
	                          ? " (what stands before a colon is a source file)"
	                          : "",
	                  has_near ? "did you mean "
	                           : "none is named like it, so it may not have run",
	                  buffer_text(&near), has_near ? "?" : "");
	buffer_free(&near);
}

static void warn_of_thread_glob(const struct narrower *narrower, const char *glob,
                                report_strings *warnings)
{
	struct buffer names = {0};

	add_offers(&names, &narrower->thread_names, glob, false, " and ");
	report_add_string(
	        warnings, "--thread: no thread matches '%s'%s; there are stacks of %s", glob,
	        strlen(glob) > THREAD_NAME_MOST ? " (Linux keeps 15 bytes of a name)" : "",
	        buffer_text(&names));
	buffer_free(&names);
}

void narrower_warn(const struct narrower *narrower, report_strings *warnings)
{
	uint64_t unknown = narrower->weight_without_thread;

	vec_foreach (rule, &narrower->rules)
		if (!rule->best)
			warn_of_frame_glob(narrower, rule, warnings);
	if (!narrower->thread_names.entries.count) {
		if (unknown)
			report_add_string(
			        warnings,
			        "--thread: the report does not say which thread any stack "
			        "is from; trace again, with this release of sonde");
		return;
	}
	for (size_t i = 0; i < narrower->asked.threads.count; i++)
		if (!narrower->has_thread[i])
			warn_of_thread_glob(narrower, narrower->asked.threads.items[i], warnings);
	if (unknown > narrower->weight / (100 / NOTABLE_PERCENT))
		report_add_string(
		        warnings,
		        "--thread: %s of the report is of no known thread, and was left out",
		        share_of(unknown, narrower->weight).text);
}

char *narrowing_summary(const struct report *report)
{
	struct buffer text = {0};

	if (!report->narrowed_by.count || !report->kind->stacks)
		return NULL;
	struct stack_legend legend = report->kind->stack_legend(report);
	struct stack_sums sums = stack_sums_of(report);

	vec_foreach (options, &report->narrowed_by)
		buffer_printf(&text, "%s%s", text.size ? " and " : "Narrowed by ", *options);
	buffer_printf(&text, " to %s of the %s: %s of %s.", share_of(sums.kept, sums.whole).text,
	              stack_legend_title(&legend), amount_of(legend.types[0], sums.kept).text,
	              amount_of(legend.types[0], sums.whole).text);
	return buffer_take(&text);
}
