/* The causes of slow calls, in words. */
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "report/kinds/time_why.h"
#include "report/text/page.h"

#define RUNNABLE "waiting for a processor"
#define UNSEEN "unseen"
#define UNNAMED "blocked, in waits that ended unseen"

enum {
	SHOWN_PARTS = 100 /* text leaves out what is less than the whole divided by this */
};

/* The facts that the causes of a group have in common, besides their system call. */
enum facts {
	SAME_TARGET = 1 << 0,
	SAME_FUNCTION = 1 << 1,
	SAME_HOLDER = 1 << 2,
	SAME_ALL = SAME_TARGET | SAME_FUNCTION | SAME_HOLDER,
	SAME_PATH = 1 << 3,
};

struct group {
	uint64_t ns;
	const struct report_cause *largest;
};

typedef VEC(struct group) groups;

/* How many frames lead out to the function's outermost call; all, if it has none. */
static size_t path_length(const report_stack *stack, const char *function)
{
	size_t depth = function ? stack->count : 0;

	while (depth && strcmp(stack->items[depth - 1].name, function) != 0)
		depth--;
	return depth ?: stack->count;
}

static groups group_causes(const report_causes *causes, unsigned facts, const char *function)
{
	struct dict places = {0};
	struct buffer key = {0};
	groups all = {0};

	vec_foreach (cause, causes) {
		/* With no system call, the target is all that tells what kind of wait it is. */
		const char *on = facts & SAME_TARGET || !cause->syscall ? cause->on : NULL;
		const char *under = facts & SAME_FUNCTION ? cause->under : NULL;

		key.size = 0;
		buffer_printf(&key, "%s\n%s\n%s", cause->syscall ?: "", on ?: "", under ?: "");
		for (size_t i = facts & SAME_PATH ? path_length(&cause->stack, function) : 0; i--;)
			buffer_printf(&key, "\n%s", cause->stack.items[i].name);
		size_t at = dict_add(&places,
		                     dict_text(buffer_text(&key),
		                               facts & SAME_HOLDER ? (uint64_t)cause->holder : 0))
		                    ->index;

		if (at >= all.count)
			vec_push(&all, (struct group){0, cause});
		all.items[at].ns = count_add(all.items[at].ns, cause->ns);
		if (cause->ns > all.items[at].largest->ns)
			all.items[at].largest = cause;
	}
	buffer_free(&key);
	dict_free(&places);
	return all;
}

static struct group largest_group(const report_causes *causes, unsigned facts)
{
	groups all = group_causes(causes, facts, NULL);
	struct group largest = {0};

	vec_foreach (group, &all)
		if (group->ns > largest.ns)
			largest = *group;
	vec_free(&all);
	return largest;
}

static uint64_t sum_of(const report_causes *causes)
{
	uint64_t ns = 0;

	vec_foreach (cause, causes)
		ns = count_add(ns, cause->ns);
	return ns;
}

/* The words that lead from a system call to its target. */
static void add_action(struct buffer *out, const char *syscall, const char *on)
{
	static const char *const actions[][2] = {
	        {"recv", "recv from"},    {"read", "read from"},   {"pread", "read from"},
	        {"send", "send to"},      {"write", "write to"},   {"pwrite", "write to"},
	        {"fsync", "fsync of"},    {"open", "open of"},     {"fdatasync", "fdatasync of"},
	        {"futex", "waiting for"}, {"wait", "waiting for"}, {"connect", "connect to"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
		if (starts_with(syscall, actions[i][0]) && !strstr(syscall, "link") &&
		    !strstr(syscall, "ahead")) {
			buffer_printf(out, "%s %s", actions[i][1], on);
			return;
		}
	}
	if (!strcmp(on, "sleep"))
		buffer_printf(out, "sleeping in %s", syscall);
	else
		buffer_printf(out, "%s on %s", syscall, on);
}

static char *describe_wait(const struct report_cause *wait, unsigned facts)
{
	struct buffer text = {0};

	if (wait->syscall && wait->on && facts & SAME_TARGET)
		add_action(&text, wait->syscall, wait->on);
	else if (wait->syscall)
		buffer_printf(&text, "blocked in %s", wait->syscall);
	else
		buffer_printf(&text, "%s", wait->on ?: "blocked");
	if (wait->holder && facts & SAME_HOLDER)
		buffer_printf(&text, ", held by thread %d", wait->holder);
	if (wait->under && facts & SAME_FUNCTION)
		buffer_printf(&text, ", under %s", wait->under);
	return buffer_take(&text);
}

char *report_wait_text(const struct report_cause *wait)
{
	return describe_wait(wait, SAME_TARGET | SAME_HOLDER);
}

static int compare_lines(const void *left, const void *right)
{
	const struct why_line *a = left, *b = right;

	return COMPARE(b->ns, a->ns) ?: strcmp(a->text, b->text);
}

static void add_plain_line(why_lines *lines, uint64_t ns, const char *text)
{
	if (ns)
		vec_push(lines, (struct why_line){ns, mem_strdup(text), NULL});
}

why_lines report_why_lines(const struct report_why *why, const char *function)
{
	groups waits = group_causes(&why->waits, SAME_ALL | SAME_PATH, function);
	groups running = group_causes(&why->running, SAME_FUNCTION, NULL);
	why_lines lines = {0};

	vec_foreach (group, &waits)
		vec_push(&lines,
		         (struct why_line){group->ns, describe_wait(group->largest, SAME_ALL),
		                           &group->largest->stack});
	vec_foreach (group, &running)
		vec_push(&lines, (struct why_line){
		                         group->ns,
		                         mem_printf("running in %s", group->largest->under ?: "?"),
		                         &group->largest->stack});
	add_plain_line(&lines, count_subtract(why->cpu_ns, sum_of(&why->running)),
	               running.count ? "running, between samples" : "running");
	add_plain_line(&lines, count_subtract(why->blocked_ns, sum_of(&why->waits)), UNNAMED);
	add_plain_line(&lines, why->runnable_ns, RUNNABLE);
	add_plain_line(&lines, why->unseen_ns, UNSEEN);
	vec_sort(&lines, compare_lines);
	vec_free(&waits);
	vec_free(&running);
	return lines;
}

void why_lines_free(why_lines *lines)
{
	vec_foreach (line, lines)
		free(line->text);
	vec_free(lines);
}

/* Says as much as holds for three quarters of the time in the commonest system call. So waits for
 * many peers, or under many functions, still make one cause. */
static struct why_line main_wait(const struct report_why *why)
{
	static const unsigned choices[] = {SAME_ALL, SAME_TARGET | SAME_FUNCTION, SAME_TARGET,
	                                   SAME_FUNCTION, 0};
	uint64_t widest_ns = largest_group(&why->waits, 0).ns;
	uint64_t unnamed_ns = count_subtract(why->blocked_ns, sum_of(&why->waits));

	for (size_t i = 0; widest_ns > unnamed_ns && i < ARRAY_SIZE(choices); i++) {
		struct group group = largest_group(&why->waits, choices[i]);

		if (group.largest && group.ns >= widest_ns - widest_ns / 4)
			return (struct why_line){group.ns, describe_wait(group.largest, choices[i]),
			                         NULL};
	}
	return (struct why_line){unnamed_ns, mem_strdup(UNNAMED), NULL};
}

static struct why_line main_running(const struct report_why *why)
{
	struct group group = largest_group(&why->running, SAME_FUNCTION);
	bool is_most = group.largest && group.largest->under && group.ns > why->cpu_ns / 2;

	return (struct why_line){why->cpu_ns,
	                         is_most ? mem_printf("running, mostly in %s", group.largest->under)
	                                 : mem_strdup("running"),
	                         NULL};
}

static struct text_number share_text(uint64_t ns, const struct report_why *why)
{
	uint64_t total_ns = report_why_total_ns(why);

	return text_percent(total_ns ? 100 * (double)ns / (double)total_ns : 0);
}

char *report_why_sentence(const struct report_why *why)
{
	why_lines parts = {0};

	vec_push(&parts, main_wait(why));
	vec_push(&parts, main_running(why));
	add_plain_line(&parts, why->runnable_ns, RUNNABLE);
	add_plain_line(&parts, why->unseen_ns, UNSEEN);
	vec_sort(&parts, compare_lines);

	char *sentence = mem_printf("%s of the %s time: %s", share_text(parts.items->ns, why).text,
	                            why->calls == 1 ? "slow call's" : "slow calls'",
	                            parts.items->ns ? parts.items->text : UNSEEN);

	why_lines_free(&parts);
	return sentence;
}

char *report_why_split(const struct report_why *why)
{
	return mem_printf("running %s, runnable %s, blocked %s, unseen %s",
	                  share_text(why->cpu_ns, why).text, share_text(why->runnable_ns, why).text,
	                  share_text(why->blocked_ns, why).text,
	                  share_text(why->unseen_ns, why).text);
}

static void print_path(const struct page *page, size_t indent, const char *function,
                       report_stack stack)
{
	char *margin = mem_printf("%*s", (int)indent, "");

	stack.count = path_length(&stack, function);
	if (stack.count > 1)
		page_path(page, margin, &stack);
	free(margin);
}

void page_why(const struct page *page, unsigned indent, size_t most, const char *function,
              const struct report_why *why)
{
	why_lines lines = report_why_lines(why, function);
	char *split = report_why_split(why);

	page_line(page, "%*s%s", (int)indent, "", split);
	for (size_t i = 0; i < MIN_OF(lines.count, most); i++) {
		const struct why_line *line = &lines.items[i];
		struct buffer label = {0};

		if (line->ns < report_why_total_ns(why) / SHOWN_PARTS)
			break;
		buffer_printf(&label, "%*s", (int)indent, "");
		text_add_right(&label, share_text(line->ns, why).text, 5);
		text_add_right(&label, text_duration(line->ns).text, 8);
		page_line(page, "%s  %s", buffer_text(&label), line->text);
		if (line->stack)
			print_path(page, text_width(buffer_text(&label)) + 4, function,
			           *line->stack);
		buffer_free(&label);
	}
	free(split);
	why_lines_free(&lines);
}
