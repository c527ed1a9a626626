#include "stacks/table.h"

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "stacks/frame_names.h"
#include "stacks/perf_map.h"
#include "symbols/dwarf/debug_info.h"
#include "tracer/proc/layout.h"

enum {
	KERNEL_DEPTH_MAX = 128,
	/* About what each costs in all, with its name or with its owner's counters. */
	PLACE_BYTES = 256,
	STACK_BYTES = 192,
};

/* A place's key is its address. The tag is an image's serial, one of these, or 0 for the kernel. */
#define JIT_TAG(pid) (UINT64_C(1) << 32 | (uint32_t)(pid))
#define HIDDEN_TAG (UINT64_C(1) << 33)   /* is added to those */
#define FUNCTION_TAG (UINT64_C(1) << 35) /* likewise */
#define RUNTIME_TAG (UINT64_C(1) << 34)  /* the key is the whole frame instead */
#define NAME_TAG (UINT64_C(1) << 36)     /* the key is the name from a perf map instead */

/* An image that the table keeps open, and the places in it. */
struct open_image {
	struct image *image;
	VEC(struct stack_place *) places;
};

struct stack_table {
	enum stack_detail detail;
	size_t bytes, bytes_max;
	bool is_finding; /* nothing is added to the table */
	struct dict places;
	struct dict stacks; /* each key is an array of indexes of places */
	VEC(struct open_image) images;
	VEC(uint32_t) key;  /* of the stack that is being interned */
	struct buffer text; /* the key of a runtime's frame */

	/* Only naming uses these. */
	struct dict texts;
	struct dict built; /* the time, by source file */
};

struct stack_table *stack_table_create(enum stack_detail detail, size_t bytes_max)
{
	return mem_dup(&(struct stack_table){.detail = detail, .bytes_max = bytes_max},
	               sizeof(struct stack_table));
}

static void forget_names(struct stack_place *place)
{
	frame_text_free(place->name);
	frame_text_free(place->source_name);
	report_frames_free(&place->source);
}

void stack_table_free(struct stack_table *table)
{
	if (!table)
		return;
	vec_foreach (entry, &table->places.entries)
		forget_names((*entry)->value);
	vec_foreach (open, &table->images) {
		image_close(open->image);
		vec_free(&open->places);
	}
	dict_free_with_values(&table->places);
	dict_free(&table->stacks);
	vec_free(&table->images);
	vec_free(&table->key);
	buffer_free(&table->text);
	frame_text_free_pool(&table->texts);
	dict_free(&table->built);
	free(table);
}

/* ---- Interning ---- */

static struct stack_place place_of(const struct stack *stack, size_t index,
                                   enum stack_detail detail)
{
	uint64_t addr = unwind_frame_site(&stack->frames[index]);
	const struct layout_object *object = layout_find(stack->layout, addr);
	struct stack_place place = {.addr = addr, .is_hidden = stack->frames[index].is_hidden};

	if (!object || !object->image) {
		place.jit_pid = stack->pid;
		place.perf_map_mark = stack->perf_map_mark;
		return place;
	}
	place.image = object->image;
	place.addr -= object->bias;
	place.is_function = detail == STACK_BY_FUNCTION || place.is_hidden ||
	                    (detail == STACK_BY_INNERMOST && index);
	if (place.is_function)
		stack_function_at(stack->layout, addr, &place.addr);
	return place;
}

static struct stack_place place_of_runtime(const struct report_frame *frame)
{
	struct stack_place place = {.is_runtime = true, .name = frame_text_share(frame->name)};

	vec_push(&place.source, report_frame_share(frame));
	return place;
}

static void keep_open(struct stack_table *table, struct stack_place *place)
{
	size_t i = 0;

	while (i < table->images.count && table->images.items[i].image != place->image)
		i++;
	if (i == table->images.count)
		vec_push(&table->images, (struct open_image){.image = image_retain(place->image)});
	vec_push(&table->images.items[i].places, place);
}

/* Finds an entry, or adds it if there is room; else returns NULL. */
static struct dict_entry *intern(struct stack_table *table, struct dict *dict, struct dict_key key,
                                 size_t cost)
{
	struct dict_entry *entry = dict_find(dict, key);

	if (entry || table->is_finding || table->bytes >= table->bytes_max)
		return entry;
	table->bytes += cost;
	return dict_add(dict, key);
}

static const char *share_text(const struct stack_place *place, const char *text)
{
	return frame_text_from_pool(place->table ? &place->table->texts : NULL, text);
}

static bool add_to_key(struct stack_table *table, struct stack_place place)
{
	uint64_t tag = place.image       ? image_serial(place.image)
	               : place.is_kernel ? 0
	                                 : JIT_TAG(place.jit_pid);
	/* Generated code is named at once, since its address may mean other code later. */
	char *name = place.jit_pid ? perf_map_name(place.jit_pid, place.addr, place.perf_map_mark)
	                           : NULL;
	struct dict_key key = name ? dict_text(name, NAME_TAG)
	                           : (struct dict_key){&place.addr, sizeof(place.addr), tag};

	key.tag |= (place.is_hidden ? HIDDEN_TAG : 0) | (place.is_function ? FUNCTION_TAG : 0);
	struct dict_entry *entry =
	        intern(table, &table->places, key, PLACE_BYTES + (name ? 2 * key.size : 0));

	if (entry && !entry->value) {
		place.table = table;
		if (name) {
			place.name = share_text(&place, name);
			place.jit_pid = 0;
		}
		entry->value = mem_dup(&place, sizeof(place));
		if (place.image)
			keep_open(table, entry->value);
	}
	if (entry)
		vec_push(&table->key, (uint32_t)entry->index);
	free(name);
	return entry;
}

static void add_frame_to_text(struct buffer *text, const struct report_frame *frame, bool lines)
{
	const uint32_t numbers[] = {frame->runtime, frame->inlined, lines ? frame->line : 0};

	buffer_add(text, numbers, sizeof(numbers));
	buffer_add(text, frame->name, strlen(frame->name) + 1);
	buffer_add(text, frame->file ?: "", strlen(frame->file ?: "") + 1);
}

static bool add_runtime_to_key(struct stack_table *table, struct report_frame frame, bool lines)
{
	if (!lines)
		frame.line = 0;
	table->text.size = 0;
	add_frame_to_text(&table->text, &frame, true);
	struct dict_key key = {table->text.data, table->text.size, RUNTIME_TAG};
	struct dict_entry *entry = intern(table, &table->places, key, PLACE_BYTES + 2 * key.size);

	if (!entry)
		return false;
	if (!entry->value) {
		struct stack_place place = place_of_runtime(&frame);

		entry->value = mem_dup(&place, sizeof(place));
	}
	vec_push(&table->key, (uint32_t)entry->index);
	return true;
}

/* Takes the next of a runtime's frames, if it is shown inside the machine's frame `at`. */
static const struct report_frame *next_inside(const struct stack *stack, size_t at, size_t *next)
{
	if (*next == stack->runtime_frames.count ||
	    (at < stack->depth && stack->runtime_frames.items[*next].at > at))
		return NULL;
	return &stack->runtime_frames.items[(*next)++].frame;
}

uint32_t stack_intern_as(struct stack_table *table, const struct stack *stack,
                         enum stack_detail detail)
{
	table->key.count = 0;
	for (size_t i = 0; i < MIN_OF(stack->kernel_depth, (size_t)KERNEL_DEPTH_MAX); i++) {
		uint64_t function = frame_function_in_kernel(stack->kernel[i] - (i > 0));

		if (!add_to_key(table, (struct stack_place){.addr = function, .is_kernel = true}))
			return 0;
	}
	for (size_t i = 0, next = 0; i <= stack->depth; i++) {
		for (const struct report_frame *frame; (frame = next_inside(stack, i, &next));)
			if (!add_runtime_to_key(
			            table, *frame,
			            detail == STACK_BY_ADDRESS ||
			                    (detail == STACK_BY_INNERMOST && next == 1)))
				return 0;
		if (i < stack->depth && !add_to_key(table, place_of(stack, i, detail)))
			return 0;
	}
	struct dict_key key = {.bytes = table->key.items,
	                       .size = table->key.count * sizeof(uint32_t)};
	const struct dict_entry *entry = intern(table, &table->stacks, key, STACK_BYTES + key.size);

	return entry ? (uint32_t)entry->index + 1 : 0;
}

uint32_t stack_intern(struct stack_table *table, const struct stack *stack)
{
	return stack_intern_as(table, stack, table->detail);
}

uint32_t stack_find(struct stack_table *table, const struct stack *stack)
{
	table->is_finding = true;
	uint32_t id = stack_intern(table, stack);

	table->is_finding = false;
	return id;
}

size_t stack_table_bytes(const struct stack_table *table)
{
	return table->bytes;
}

size_t stack_depth(const struct stack_table *table, uint32_t id)
{
	return id ? table->stacks.entries.items[id - 1]->size / sizeof(uint32_t) : 0;
}

struct stack_place *stack_place(const struct stack_table *table, uint32_t id, size_t index)
{
	const uint32_t *places = (const void *)table->stacks.entries.items[id - 1]->bytes;

	return table->places.entries.items[places[index]]->value;
}

void stack_copy_places(const struct stack_table *table, uint32_t id, stack_places *out)
{
	out->count = 0;
	for (size_t i = 0; i < stack_depth(table, id); i++)
		vec_push(out, stack_place(table, id, i));
}

/* ---- Naming ---- */

static void set_name(struct stack_place *place, char *name)
{
	if (!place->name || strcmp(place->name, name) != 0) {
		frame_text_free(place->name);
		place->name = share_text(place, name);
	}
	free(name);
}

const char *stack_place_name(struct stack_place *place)
{
	/* A JIT compiler may write its map late, even at exit, so the map is asked every time. */
	char *found = place->jit_pid
	                      ? perf_map_name(place->jit_pid, place->addr, place->perf_map_mark)
	                      : NULL;

	if (found) {
		set_name(place, found);
	} else if (!place->name && place->image) {
		set_name(place, frame_name_in_image(place->image, place->addr));
		found = frame_source_name_in_image(place->image, place->addr);
		if (strcmp(found, place->name) != 0)
			place->source_name = share_text(place, found);
		free(found);
	} else if (!place->name && place->is_kernel) {
		found = frame_name_in_kernel(place->addr);
		set_name(place, mem_printf("%s" KERNEL_MARK, found ?: "[kernel]"));
		free(found);
	} else if (!place->name) {
		place->name = share_text(place, "[unknown]");
	}
	return place->name;
}

static const char *shown_name(struct stack_place *place)
{
	const char *name = stack_place_name(place);

	return place->source_name ?: name;
}

static void note_file(struct stack_place *place, const char *file)
{
	struct dict_entry *entry = dict_add(&place->table->built, dict_text(file, 0));

	if (!entry->value)
		entry->value = (void *)(uintptr_t)debug_built_unix_ns(place->image);
}

uint64_t stack_table_built_unix_ns(const struct stack_table *table, const char *file)
{
	return (uintptr_t)dict_get(&table->built, dict_text(file, 0));
}

/* A line that was not found is looked for again, since a debug file may have been downloaded. */
static void find_source(struct stack_place *place)
{
	bool is_go;

	if (place->source.count || !place->image || place->is_function || place->is_hidden)
		return;
	source_frames found = frame_source_in_image(place->image, place->addr, &is_go);

	vec_foreach (frame, &found) {
		vec_push(&place->source,
		         (struct report_frame){
		                 .name = frame->name ? share_text(place, frame->name)
		                                     : frame_text_share(shown_name(place)),
		                 .file = share_text(place, frame->file),
		                 .line = frame->line,
		                 .runtime = is_go ? RUNTIME_GO : RUNTIME_NONE,
		                 .inlined = frame->name != NULL});
		if (place->table && frame->file)
			note_file(place, frame->file);
	}
	vec_free(&found);
}

/* Every native frame in a report is made here. */
static void add_frame(report_stack *out, struct stack_place *place, bool lines)
{
	struct report_frame own = {.name = shown_name(place),
	                           .runtime = place->is_kernel ? RUNTIME_KERNEL : RUNTIME_NONE};

	if (lines)
		find_source(place);
	if (place->is_runtime || (lines && place->source.count)) {
		vec_foreach (frame, &place->source)
			vec_push(out, report_frame_share(frame));
		own = *vec_last(&place->source);
	} else if (!place->is_hidden) {
		vec_push(out, report_frame_share(&own));
	}
	own.name = place->name;
	own.runtime = RUNTIME_NONE;
	if (!place->is_runtime)
		vec_push(&out->machine, report_frame_share(&own));
}

report_stack stack_name_places(struct stack_place *const *places, size_t count, bool lines)
{
	report_stack out = {0};

	vec_reserve(&out.machine, count);
	for (size_t i = 0; i < count; i++)
		add_frame(&out, places[i], lines);
	report_stack_finish(&out);
	return out;
}

report_stack stack_frames(struct stack_table *table, uint32_t id, bool lines)
{
	stack_places places = {0};

	stack_copy_places(table, id, &places);
	report_stack out = stack_name_places(places.items, places.count, lines);

	vec_free(&places);
	return out;
}

static report_stack name_alone(const struct stack *stack, const struct stack_place *innermost,
                               bool lines)
{
	report_stack out = {0};

	for (size_t i = 0, next = 0; i <= stack->depth; i++) {
		for (const struct report_frame *frame; (frame = next_inside(stack, i, &next));)
			vec_push(&out, report_frame_share(frame));
		if (i == stack->depth)
			break;
		struct stack_place place =
		        innermost && !i ? *innermost : place_of(stack, i, STACK_BY_ADDRESS);

		add_frame(&out, &place, lines);
		forget_names(&place);
	}
	report_stack_finish(&out);
	return out;
}

report_stack stack_name(const struct stack *stack, bool lines)
{
	return name_alone(stack, NULL, lines);
}

report_stack stack_name_from(const struct stack *stack, const char *name, struct image *image,
                             uint64_t addr)
{
	if (!stack->depth)
		return stack_name(stack, true);
	struct stack_place innermost = {.image = image,
	                                .addr = addr,
	                                .is_hidden = stack->frames[0].is_hidden,
	                                .name = frame_text_make(name)};
	size_t inlined = 0;

	find_source(&innermost);
	while (inlined + 1 < innermost.source.count)
		report_frame_free(&innermost.source.items[inlined++]);
	if (inlined) {
		innermost.source.items[0] = innermost.source.items[inlined];
		innermost.source.count = 1;
	}
	return name_alone(stack, &innermost, true);
}

static void name_and_close(struct open_image *open)
{
	vec_foreach (place, &open->places) {
		stack_place_name(*place);
		find_source(*place);
		(*place)->image = NULL;
	}
	image_close(open->image);
	vec_free(&open->places);
}

void stack_table_trim_shared(struct stack_table *table, pthread_mutex_t *lock)
{
	for (size_t i = table->images.count; i--;) {
		struct open_image open = table->images.items[i];

		if (image_is_in_use(open.image))
			continue;
		vec_swap_remove(&table->images, i);
		if (lock)
			pthread_mutex_unlock(lock);
		name_and_close(&open);
		if (lock)
			pthread_mutex_lock(lock);
	}
}

void stack_table_trim(struct stack_table *table)
{
	stack_table_trim_shared(table, NULL);
}

struct dict_key stack_names_key(const report_stack *stack, uint64_t tag, struct buffer *text)
{
	bool is_innermost = true;

	text->size = 0;
	buffer_add(text, &stack->count, sizeof(stack->count));
	vec_foreach (frame, stack) {
		add_frame_to_text(text, frame, is_innermost);
		is_innermost &= frame->inlined;
	}
	vec_foreach (frame, &stack->machine)
		buffer_add(text, frame->name, strlen(frame->name) + 1);
	return (struct dict_key){text->data, text->size, tag};
}
