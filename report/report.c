#include "report/report.h"

#include <stdarg.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/schema.h"

void report_free(struct report *report)
{
	schema_free(&report_run_schema, &report->run);
	schema_free(&report_schema, report);
}

void report_copy(struct report *copy, const struct report *report)
{
	schema_copy(&report_schema, copy, report);
	schema_copy(&report_run_schema, &copy->run, &report->run);
}

void report_add_loss(struct report *report, const char *reason, uint64_t count)
{
	if (!count)
		return;
	vec_foreach (loss, &report->losses) {
		if (!strcmp(loss->reason, reason)) {
			loss->count = count_add(loss->count, count);
			return;
		}
	}
	vec_push(&report->losses, (struct report_loss){mem_strdup(reason), count});
}

uint64_t report_lost(const struct report *report)
{
	uint64_t lost = 0;

	vec_foreach (loss, &report->losses)
		lost = count_add(lost, loss->count);
	return lost;
}

void report_add_string(report_strings *list, const char *format, ...)
{
	struct buffer text = {0};
	va_list args;

	va_start(args, format);
	buffer_vprintf(&text, format, args);
	va_end(args);
	vec_foreach (old, list) {
		if (!strcmp(*old, buffer_text(&text))) {
			buffer_free(&text);
			return;
		}
	}
	vec_push(list, buffer_take(&text));
}

void report_stack_push(report_stack *stack, const char *name, const char *location)
{
	vec_push(stack, (struct report_frame){mem_strdup(name ? name : "?"),
	                                      location ? mem_strdup(location) : NULL});
}

report_stack report_stack_copy(const report_stack *stack)
{
	report_stack copy = {0};

	vec_foreach (frame, stack)
		report_stack_push(&copy, frame->name, frame->location);
	return copy;
}

void report_stack_free(report_stack *stack)
{
	for (size_t i = 0; stack->capacity && i < stack->count; i++) {
		free(stack->items[i].name);
		free(stack->items[i].location);
	}
	vec_free(stack);
}

char *report_stack_make_packed(report_stack *stack, size_t count, size_t text_size)
{
	*stack = (report_stack){.count = count};
	if (!count)
		return NULL;
	stack->items = mem_zalloc(count * sizeof(*stack->items) + text_size);
	return (char *)(stack->items + count);
}

struct report_slow_call report_slow_call_copy(const struct report_slow_call *call)
{
	struct report_slow_call copy;

	schema_copy(&report_slow_call_schema, &copy, call);
	return copy;
}

void report_slow_call_free(struct report_slow_call *call)
{
	schema_free(&report_slow_call_schema, call);
}

uint64_t report_percentile(const struct report_function *function, double percent)
{
	uint64_t ns = histogram_percentile(&function->histogram, percent);

	if (!function->histogram.count || !function->max_ns)
		return ns;
	return MIN_OF(MAX_OF(ns, function->min_ns), function->max_ns);
}

uint64_t report_outer_ns(const struct report_function *function)
{
	return count_subtract(function->total_ns, function->nested_ns);
}

uint64_t report_outer_error_ns(const struct report_function *function)
{
	if (function->error_ns <= function->total_ns / REPORT_ERROR_PARTS)
		return 0;
	if (!function->total_ns)
		return function->error_ns;
	return (uint64_t)((unsigned __int128)function->error_ns * report_outer_ns(function) /
	                  function->total_ns);
}

bool report_lock_only_waits(const struct report_lock *lock)
{
	static const char *const kinds[] = {"futex", "java", "gil"};

	for (size_t i = 0; lock->kind && i < ARRAY_SIZE(kinds); i++)
		if (strcmp(lock->kind, kinds[i]) == 0)
			return true;
	return false;
}

uint64_t report_lock_percentile(const struct histogram *histogram, uint64_t max_ns, double percent)
{
	uint64_t ns = histogram_percentile(histogram, percent);

	return max_ns ? MIN_OF(ns, max_ns) : ns;
}

char *report_program(const struct report *report)
{
	const char *command = report->run.command ?: "", *end = strchrnul(command, ' ');
	const char *slash = memrchr(command, '/', (size_t)(end - command));
	const char *name = slash ? slash + 1 : command;

	return mem_strndup(name, (size_t)(end - name));
}

const char *report_kind_name(enum report_kind kind)
{
	static const char *const names[] = {"time", "locks", "profile"};

	return names[kind];
}

const char *report_engine_name(enum report_engine engine)
{
	static const char *const names[] = {"none", "jump", "trap", "mixed"};

	return names[engine];
}
