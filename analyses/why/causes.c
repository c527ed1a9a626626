#include "analyses/why/causes.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "report/schema.h"
#include "stacks/table.h"
#include "symbols/dwarf/debug_info.h"
#include "tracer/wait_target.h"

enum {
	STACK_BYTES_MOST = 16 << 20,
	TARGETS_MOST = 1 << 15, /* past so many causes, new waits keep only their call and stack */
	CAUSES_MOST = 1 << 16,
};

struct cause {
	struct cause_facts facts; /* it owns `on` and the image */
	uint32_t stack;
	bool is_running;

	/* Only the thread that names uses these. */
	bool is_named;
	struct report_cause named;
};

struct causes {
	pthread_mutex_t lock; /* nothing slow is done under it */
	struct stack_table *stacks;
	struct dict all;
	VEC(struct cause *) with_images;
};

struct causes *causes_create(void)
{
	struct causes *causes = mem_zalloc(sizeof(*causes));

	pthread_mutex_init(&causes->lock, NULL);
	causes->stacks = stack_table_create(STACK_BY_ADDRESS, STACK_BYTES_MOST);
	return causes;
}

void causes_free(struct causes *causes)
{
	vec_foreach (entry, &causes->all.entries) {
		struct cause *cause = (*entry)->value;

		free((char *)cause->facts.on);
		image_close(cause->facts.image);
		schema_free(&report_wait_schema, &cause->named);
	}
	dict_free_with_values(&causes->all);
	vec_free(&causes->with_images);
	stack_table_free(causes->stacks);
	pthread_mutex_destroy(&causes->lock);
	free(causes);
}

/* ---- Adding. Each of these static functions needs the lock. ---- */

static struct cause *cause_at(const struct causes *causes, uint32_t number)
{
	return causes->all.entries.items[number - 1]->value;
}

static uint32_t intern(struct causes *causes, struct cause wanted, size_t most)
{
	const struct cause_facts *facts = &wanted.facts;
	struct buffer text = {0};

	buffer_printf(&text, "%ld %d %d %" PRIx64 " %s", facts->system_call, wanted.is_running,
	              facts->holder, facts->lock, facts->on ?: "");
	struct dict_key key = dict_text(buffer_text(&text), wanted.stack);
	struct dict_entry *entry = causes->all.entries.count < most ? dict_add(&causes->all, key)
	                                                            : dict_find(&causes->all, key);

	buffer_free(&text);
	if (entry && !entry->value) {
		wanted.facts.on = facts->on ? mem_strdup(facts->on) : NULL;
		entry->value = mem_dup(&wanted, sizeof(wanted));
		if (facts->image && image_retain(facts->image))
			vec_push(&causes->with_images, entry->value);
	}
	return entry ? (uint32_t)entry->index + 1 : 0;
}

static uint32_t intern_without_target(struct causes *causes, const struct cause_facts *facts,
                                      uint32_t stack)
{
	struct cause_facts coarse = {.system_call = facts->system_call,
	                             .on = facts->system_call < 0 ? facts->on : NULL};

	return intern(causes, (struct cause){.facts = coarse, .stack = stack}, CAUSES_MOST);
}

static uint32_t intern_wait(struct causes *causes, const struct cause_facts *facts,
                            const struct stack *stack)
{
	uint32_t id = stack->depth ? stack_intern(causes->stacks, stack) : 0;

	return intern(causes, (struct cause){.facts = *facts, .stack = id}, TARGETS_MOST)
	               ?: intern_without_target(causes, facts, id);
}

uint32_t causes_add_wait(struct causes *causes, const struct cause_facts *facts,
                         const struct stack *stack)
{
	pthread_mutex_lock(&causes->lock);
	uint32_t number = intern_wait(causes, facts, stack);

	pthread_mutex_unlock(&causes->lock);
	return number;
}

uint32_t causes_with_stack(struct causes *causes, uint32_t wait, const struct stack *stack)
{
	pthread_mutex_lock(&causes->lock);
	uint32_t number = intern_wait(causes, &cause_at(causes, wait)->facts, stack);

	pthread_mutex_unlock(&causes->lock);
	return number;
}

uint32_t causes_without_target(struct causes *causes, uint32_t wait)
{
	pthread_mutex_lock(&causes->lock);
	const struct cause *cause = cause_at(causes, wait);
	uint32_t number = intern_without_target(causes, &cause->facts, cause->stack);

	pthread_mutex_unlock(&causes->lock);
	return number;
}

uint32_t causes_add_running(struct causes *causes, const struct stack *stack)
{
	pthread_mutex_lock(&causes->lock);
	struct cause wanted = {.facts.system_call = -1,
	                       .stack = stack_intern_as(causes->stacks, stack, STACK_BY_FUNCTION),
	                       .is_running = true};
	uint32_t number = wanted.stack ? intern(causes, wanted, CAUSES_MOST) : 0;

	pthread_mutex_unlock(&causes->lock);
	return number;
}

/* ---- Naming ---- */

static bool is_in_system_library(const struct stack_place *place)
{
	static const char *const libraries[] = {"libc.so", "libc-", "libpthread", "librt",
	                                        "libm.so", "ld-",   "libstdc++",  "libc++",
	                                        "[vdso]",  NULL};

	return place->image && starts_with_any(image_name(place->image), libraries);
}

/* The same by its names, for what is inlined or linked statically, and for languages' libraries. */
static bool is_library_frame(const struct report_frame *frame)
{
	static const char *const native[] = {"__",     "_IO_",    "std::",    "core::",   "alloc::",
	                                     "<std::", "<core::", "<alloc::", "pthread_", "futex_",
	                                     "lll_",   "[",       NULL};
	static const char *const go[] = {"runtime.", "runtime/", "internal/", "syscall.",
	                                 "sync.",    "os.",      "net.",      "time.",
	                                 "io.",      "bufio.",   NULL};
	static const char *const java[] = {"java.", "jdk.", "sun.", NULL};
	const char *file = frame->file ?: "";

	switch (frame->runtime) {
	case RUNTIME_PYTHON:
		return *file == '<' ? starts_with(file, "<frozen")
		                    : strstr(file, "/lib/python3") && !strstr(file, "-packages/");
	case RUNTIME_JAVA:
		return starts_with_any(frame->name, java);
	case RUNTIME_JS:
		return starts_with(file, "node:");
	default:
		return starts_with_any(frame->name, native) || starts_with_any(frame->name, go) ||
		       strstr(frame->name, ":[plt]");
	}
}

/* Where a language has frames, its own say more than the native ones inside them. */
static char *find_own_function(const stack_places *places, bool lines)
{
	size_t first = 0;
	char *name = NULL;

	while (first < places->count && !places->items[first]->is_runtime)
		first++;
	for (size_t i = first < places->count ? first : 0; i < places->count && !name; i++) {
		if (is_in_system_library(places->items[i]))
			continue;
		report_stack frames = stack_name_places(&places->items[i], 1, lines);

		vec_foreach (frame, &frames)
			if (!name && !is_library_frame(frame))
				name = mem_strdup(frame->name);
		report_stack_free(&frames);
	}
	return name;
}

static char *name_target(const struct cause_facts *facts)
{
	if (!facts->lock)
		return facts->on ? mem_strdup(facts->on) : NULL;
	char *variable = facts->image ? debug_name_data(facts->image, facts->lock_in_image) : NULL;

	if (variable && facts->is_inside_lock && strrchr(variable, '+'))
		*strrchr(variable, '+') = '\0';
	char *name = variable ? mem_printf("%s %s", facts->on, variable)
	                      : mem_printf("%s 0x%" PRIx64, facts->on, facts->lock);

	free(variable);
	return name;
}

static void name_cause(struct causes *causes, struct cause *cause)
{
	struct report_cause *named = &cause->named;
	stack_places places = {0};

	if (cause->is_named)
		return;
	pthread_mutex_lock(&causes->lock);
	stack_copy_places(causes->stacks, cause->stack, &places);
	pthread_mutex_unlock(&causes->lock);
	*named = (struct report_cause){
	        .syscall = system_call_name(cause->facts.system_call),
	        .on = name_target(&cause->facts),
	        .under = find_own_function(&places, !cause->is_running),
	        .holder = cause->facts.holder,
	        .stack = stack_name_places(places.items, places.count, !cause->is_running)};
	if (!named->under && cause->is_running && named->stack.count)
		named->under = mem_strdup(named->stack.items->name);
	cause->is_named = true;
	vec_free(&places);
}

const struct report_cause *causes_name(struct causes *causes, uint32_t number)
{
	pthread_mutex_lock(&causes->lock);
	struct cause *cause = cause_at(causes, number);

	pthread_mutex_unlock(&causes->lock);
	name_cause(causes, cause);
	return &cause->named;
}

void causes_trim(struct causes *causes)
{
	pthread_mutex_lock(&causes->lock);
	for (size_t i = causes->with_images.count; i--;) {
		struct cause *cause = causes->with_images.items[i];

		if (!image_is_retired(cause->facts.image))
			continue;
		vec_swap_remove(&causes->with_images, i);
		pthread_mutex_unlock(&causes->lock);
		name_cause(causes, cause);
		pthread_mutex_lock(&causes->lock);
		image_close(cause->facts.image);
		cause->facts.image = NULL;
	}
	stack_table_trim_shared(causes->stacks, &causes->lock);
	pthread_mutex_unlock(&causes->lock);
}
