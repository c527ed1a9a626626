#include "report/stack.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"

const char *const frame_runtime_names[] = {
        [RUNTIME_NONE] = "",
        [RUNTIME_PYTHON] = "python",
        [RUNTIME_JAVA] = "java",
        [RUNTIME_JS] = "js",
        [RUNTIME_GO] = "go",
        [RUNTIME_KERNEL] = "kernel",
        NULL,
};

struct shared_text {
	atomic_size_t users;
	uint64_t hash;
	char text[];
};

static struct shared_text *header_of(const char *shared)
{
	return (struct shared_text *)(shared - offsetof(struct shared_text, text));
}

const char *frame_text_make(const char *text)
{
	if (!text)
		return NULL;
	size_t size = strlen(text) + 1;
	struct shared_text *shared = mem_zalloc(sizeof(*shared) + size);

	shared->users = 1;
	shared->hash = map_hash(text, size, 0);
	return memcpy(shared->text, text, size);
}

const char *frame_text_share(const char *shared)
{
	if (shared)
		header_of(shared)->users++;
	return shared;
}

void frame_text_free(const char *shared)
{
	if (shared && !--header_of(shared)->users)
		free(header_of(shared));
}

const char *frame_text_from_pool(struct dict *pool, const char *text)
{
	if (!pool || !text)
		return frame_text_make(text);
	struct dict_entry *entry = dict_add(pool, dict_text(text, 0));

	if (!entry->value)
		entry->value = (void *)frame_text_make(text);
	return frame_text_share(entry->value);
}

void frame_text_free_pool(struct dict *pool)
{
	vec_foreach (entry, &pool->entries)
		frame_text_free((*entry)->value);
	dict_free(pool);
}

struct report_frame report_frame_make(struct report_frame plain)
{
	plain.name = frame_text_make(plain.name ?: "?");
	plain.file = frame_text_make(plain.file);
	return plain;
}

struct report_frame report_frame_share(const struct report_frame *frame)
{
	frame_text_share(frame->name);
	frame_text_share(frame->file);
	return *frame;
}

void report_frame_free(struct report_frame *frame)
{
	frame_text_free(frame->name);
	frame_text_free(frame->file);
	*frame = (struct report_frame){0};
}

void report_frames_free(report_frames *frames)
{
	vec_foreach (frame, frames)
		report_frame_free(frame);
	vec_free(frames);
}

char *report_frame_location(const struct report_frame *frame)
{
	const char *file = basename(frame->file ?: "");

	return *file && frame->line ? mem_printf("%s:%" PRIu32, file, frame->line)
	                            : mem_strdup(file);
}

char *report_frame_remark(const struct report_frame *frame)
{
	char *location = report_frame_location(frame);

	if (!frame->inlined)
		return location;
	char *remark = mem_printf("%s%s(inlined)", location, *location ? " " : "");

	free(location);
	return remark;
}

uint32_t report_location_split(char *location)
{
	char *colon = strrchr(location, ':'), *end;

	if (!colon || colon[1] < '1' || colon[1] > '9')
		return 0;
	unsigned long line = strtoul(colon + 1, &end, 10);

	if (*end || line > UINT32_MAX)
		return 0;
	*colon = '\0';
	return (uint32_t)line;
}

void report_stack_push(report_stack *stack, const char *name, const char *location)
{
	char *file = location ? mem_strdup(location) : NULL;
	uint32_t line = file ? report_location_split(file) : 0;

	vec_push(stack, report_frame_make((struct report_frame){name, file, line, 0, false}));
	free(file);
}

bool report_stack_has_source(const report_stack *stack)
{
	vec_foreach (frame, stack)
		if (frame->inlined || frame->runtime)
			return true;
	return stack->machine.count;
}

static bool says_more(const report_stack *stack)
{
	for (size_t i = 0; i < stack->count && i < stack->machine.count; i++) {
		const struct report_frame *frame = &stack->items[i];

		if (frame->file || frame->inlined || frame->runtime ||
		    frame->name != stack->machine.items[i].name)
			return true;
	}
	return stack->count != stack->machine.count;
}

#define shrink(frames)                                                                             \
	((frames)->count < (frames)->capacity && (frames)->count                                   \
	         ? (frames)->items =                                                               \
	                   mem_resize((frames)->items, (frames)->capacity = (frames)->count,       \
	                              sizeof(struct report_frame))                                 \
	         : NULL)

void report_stack_finish(report_stack *stack)
{
	if (!says_more(stack))
		report_frames_free(&stack->machine);
	shrink(stack);
	shrink(&stack->machine);
}

report_stack report_stack_copy(const report_stack *stack)
{
	report_stack copy = *stack;

	vec_unshare(&copy);
	vec_unshare(&copy.machine);
	vec_foreach (frame, &copy)
		report_frame_share(frame);
	vec_foreach (frame, &copy.machine)
		report_frame_share(frame);
	return copy;
}

static struct report_frame without_line(const struct report_frame *frame)
{
	return (struct report_frame){.name = frame_text_share(frame->name),
	                             .runtime = frame->runtime,
	                             .inlined = frame->inlined};
}

report_stack report_stack_top(const report_stack *stack, size_t depth)
{
	report_stack top = {0};

	for (size_t i = 0, taken = 0; i < stack->count && taken < depth; i++) {
		vec_push(&top, without_line(&stack->items[i]));
		taken += !stack->items[i].inlined;
	}
	for (size_t i = 0; i < stack->machine.count && i < depth; i++)
		vec_push(&top.machine, without_line(&stack->machine.items[i]));
	report_stack_finish(&top);
	return top;
}

void report_stack_drop_inner(report_stack *stack, size_t count)
{
	for (size_t i = 0; i < count; i++)
		report_frame_free(&stack->items[i]);
	stack->count -= count;
	if (count)
		memmove(stack->items, stack->items + count, stack->count * sizeof(*stack->items));
}

void report_stack_free(report_stack *stack)
{
	vec_foreach (frame, stack)
		report_frame_free(frame);
	vec_free(stack);
	report_frames_free(&stack->machine);
}

static int compare_texts(const char *a, const char *b)
{
	return a == b ? 0 : strcmp(a ?: "", b ?: "");
}

static int compare_frames(const struct report_frame *a, size_t a_count,
                          const struct report_frame *b, size_t b_count)
{
	for (size_t i = 0; i < a_count && i < b_count; i++) {
		int order = compare_texts(a[i].name, b[i].name)
		                    ?: compare_texts(a[i].file, b[i].file)
		                    ?: COMPARE(a[i].line, b[i].line)
		                    ?: COMPARE(a[i].inlined, b[i].inlined)
		                    ?: COMPARE(a[i].runtime, b[i].runtime);

		if (order)
			return order;
	}
	return COMPARE(a_count, b_count);
}

int report_compare_stacks(const report_stack *a, const report_stack *b)
{
	return compare_frames(a->items, a->count, b->items, b->count)
	               ?: compare_frames(a->machine.items, a->machine.count, b->machine.items,
	                                 b->machine.count);
}

static uint64_t hash_frame(const struct report_frame *frame, uint64_t seed)
{
	const uint64_t parts[] = {header_of(frame->name)->hash,
	                          frame->file && *frame->file ? header_of(frame->file)->hash : 0,
	                          frame->line};

	return map_hash(parts, sizeof(parts), seed);
}

uint64_t report_stack_hash(const report_stack *stack, uint64_t seed)
{
	vec_foreach (frame, stack)
		seed = hash_frame(frame, seed);
	vec_foreach (frame, &stack->machine)
		seed = hash_frame(frame, seed);
	return map_hash(&stack->count, sizeof(stack->count), seed);
}
