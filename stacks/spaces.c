#include "stacks/spaces.h"

#include <inttypes.h>
#include <pthread.h>
#include <sys/resource.h>

#include "base/buffer.h"
#include "base/dict.h"
#include "base/mem.h"
#include "base/text.h"
#include "stacks/frame_names.h"
#include "stacks/kernel_names.h"
#include "stacks/perf_map.h"
#include "stacks/stacks.h"
#include "symbols/demangle.h"
#include "symbols/image.h"
#include "symbols/object_name.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/status.h"

#define LAYOUTS_KEPT 64
#define DESCRIPTORS_PER_SPACE 8 /* set aside for the files that a space may keep open */
#define KERNEL_FRAME_BASE (UINT64_C(0xfffe) << 48) /* where nothing is ever mapped */
#define RUNTIME_FRAME_BASE (UINT64_C(0xfffd) << 48)
#define RUNTIME_FRAMES_MAX (1 << 20)

struct space {
	VEC(struct layout *) layouts; /* oldest first; each has an object that the next has not */
};

struct spaces {
	pthread_mutex_t lock;
	struct map current; /* from a pid to a number */
	struct map known;   /* from a number to a struct space, for those that have a layout */
	uint32_t count;
	size_t forget_at; /* old spaces are forgotten when this many are known */
	struct dict kernel_frames;
	struct dict runtime_frames; /* by their names as they are printed */
	struct layout *(*find)(void *context, uint64_t number);
	void *context;
};

static size_t spaces_allowed(void)
{
	struct rlimit files = {0};

	getrlimit(RLIMIT_NOFILE, &files);
	return files.rlim_max / DESCRIPTORS_PER_SPACE;
}

static void free_space(struct space *space)
{
	vec_foreach (layout, &space->layouts)
		layout_release(*layout);
	vec_free(&space->layouts);
	free(space);
}

struct spaces *spaces_create(void)
{
	struct spaces *spaces = mem_zalloc(sizeof(*spaces));

	spaces->forget_at = spaces_allowed();
	pthread_mutex_init(&spaces->lock, NULL);
	return spaces;
}

void spaces_free(struct spaces *spaces)
{
	map_foreach (entry, &spaces->known)
		free_space(entry->value);
	dict_free(&spaces->kernel_frames);
	dict_free(&spaces->runtime_frames);
	map_free(&spaces->known);
	map_free(&spaces->current);
	pthread_mutex_destroy(&spaces->lock);
	free(spaces);
}

/* A space's number has its pid in the high half. */
uint64_t spaces_current(struct spaces *spaces, pid_t pid)
{
	pthread_mutex_lock(&spaces->lock);
	uint64_t number = (uintptr_t)map_get(&spaces->current, (uint64_t)pid);

	if (!number) {
		number = (uint64_t)pid << 32 | ++spaces->count;
		map_put(&spaces->current, (uint64_t)pid, (void *)number);
	}
	pthread_mutex_unlock(&spaces->lock);
	return number;
}

pid_t spaces_pid(uint64_t number)
{
	return (pid_t)(number >> 32);
}

void spaces_list_current(struct spaces *spaces, address_vec *numbers)
{
	pthread_mutex_lock(&spaces->lock);
	map_foreach (entry, &spaces->current)
		if (map_get(&spaces->known, (uintptr_t)entry->value))
			vec_push(numbers, (uintptr_t)entry->value);
	pthread_mutex_unlock(&spaces->lock);
}

void spaces_end(struct spaces *spaces, pid_t pid)
{
	pthread_mutex_lock(&spaces->lock);
	map_remove(&spaces->current, (uint64_t)pid);
	pthread_mutex_unlock(&spaces->lock);
}

static bool includes(const struct layout *whole, const struct layout *part)
{
	size_t count;
	const struct layout_object *objects = layout_objects(part, &count);

	for (size_t i = 0; whole != part && i < count; i++)
		if (!layout_find_same(whole, &objects[i]))
			return false;
	return true;
}

/* A script may print an address of any process that ever ran, so their layouts are kept. But if
 * their files used up the descriptors, no new process could be traced. So past a limit, the older
 * of the ended processes are forgotten, and their addresses lose their names. */
static void forget_old_spaces(struct spaces *spaces)
{
	address_vec numbers = {0};
	struct status status;

	map_foreach (entry, &spaces->known) {
		pid_t pid = spaces_pid(entry->key);

		if (spaces->count - (uint32_t)entry->key > spaces_allowed() / 2 &&
		    ((uintptr_t)map_get(&spaces->current, (uint64_t)pid) != entry->key ||
		     !status_read(pid, &status)))
			vec_push(&numbers, entry->key);
	}
	vec_foreach (number, &numbers)
		free_space(map_remove(&spaces->known, *number));
	vec_free(&numbers);
	spaces->forget_at = spaces->known.count + spaces_allowed() / 2;
}

void spaces_learn(struct spaces *spaces, uint64_t number, struct layout *layout)
{
	if (!layout)
		return;
	pthread_mutex_lock(&spaces->lock);
	struct space *space = map_get(&spaces->known, number);

	if (!space) {
		if (spaces->known.count >= spaces->forget_at)
			forget_old_spaces(spaces);
		space = mem_zalloc(sizeof(*space));
		map_put(&spaces->known, number, space);
	}
	struct layout *last = space->layouts.count ? *vec_last(&space->layouts) : NULL;

	if (!last || !includes(last, layout)) {
		if (last && (includes(layout, last) || space->layouts.count == LAYOUTS_KEPT))
			layout_release(space->layouts.items[--space->layouts.count]);
		vec_push(&space->layouts, layout_retain(layout));
	}
	pthread_mutex_unlock(&spaces->lock);
}

void spaces_set_finder(struct spaces *spaces,
                       struct layout *(*find)(void *context, uint64_t number), void *context)
{
	spaces->find = find;
	spaces->context = context;
}

/* The latest layout that has an object at addr, retained; or NULL. */
static struct layout *find_layout(struct spaces *spaces, uint64_t number, uint64_t addr)
{
	struct layout *found = NULL;

	pthread_mutex_lock(&spaces->lock);
	const struct space *space = map_get(&spaces->known, number);

	for (size_t i = space ? space->layouts.count : 0; i-- && !found;)
		if (layout_find(space->layouts.items[i], addr))
			found = layout_retain(space->layouts.items[i]);
	pthread_mutex_unlock(&spaces->lock);
	if (space || !number || !spaces->find)
		return found;
	found = spaces->find(spaces->context, number);
	if (found && layout_find(found, addr))
		return found;
	layout_release(found);
	return NULL;
}

/* The name of the function or variable at addr, which the caller frees, and its start; or NULL. */
static char *find_symbol(const struct layout_object *object, uint64_t addr, uint64_t *start)
{
	if (!object->image)
		return NULL;
	const struct code_range *range = image_range_at(object->image, addr - object->bias);
	const struct variable *variable =
	        range ? NULL : image_variable_at(object->image, addr - object->bias);

	if (range || variable)
		*start = object->bias + (range ? range->addr : variable->addr);
	if (range && range->symbol)
		return demangle(range->symbol->name);
	return variable ? demangle(variable->name) : NULL;
}

static void name_in_object(const struct layout_object *object, uint64_t addr, bool is_return,
                           enum address_form form, struct buffer *out)
{
	uint64_t start = addr;

	text_add_printable(out, object_name(object->path));
	if (form == AS_MODULE)
		return;
	char *name = find_symbol(object, addr - is_return, &start);

	buffer_add(out, "`", 1);
	text_add_printable(out, name);
	if (!name)
		buffer_printf(out, "0x%" PRIx64,
		              (form == AS_FUNCTION ? start : addr) - object->bias);
	else if (form != AS_FUNCTION && addr != start)
		buffer_printf(out, "+0x%" PRIx64, addr - start);
	free(name);
}

uint64_t spaces_kernel_frame(struct spaces *spaces, const char *name)
{
	pthread_mutex_lock(&spaces->lock);
	size_t index = dict_add(&spaces->kernel_frames, dict_text(name, 0))->index;

	pthread_mutex_unlock(&spaces->lock);
	return KERNEL_FRAME_BASE + index;
}

/* False if the address has no name. */
static bool name_in_kernel(struct spaces *spaces, uint64_t addr, bool is_return,
                           enum address_form form, struct buffer *out)
{
	uint64_t index = addr - KERNEL_FRAME_BASE;
	struct kernel_symbol made_up = {.start = addr, .module = "vmlinux"};

	pthread_mutex_lock(&spaces->lock);
	if (index < spaces->kernel_frames.entries.count)
		made_up.name = spaces->kernel_frames.entries.items[index]->bytes;
	pthread_mutex_unlock(&spaces->lock);
	const struct kernel_symbol *symbol =
	        made_up.name ? &made_up : kernel_symbol_at(addr - is_return);

	if (!symbol)
		return false;
	text_add_printable(out, symbol->module);
	if (form == AS_MODULE)
		return true;
	buffer_add(out, "`", 1);
	text_add_printable(out, symbol->name);
	if (form == AS_ADDRESS && addr != symbol->start)
		buffer_printf(out, "+0x%" PRIx64, addr - symbol->start);
	return true;
}

/* Such a frame reads FILE`FUNCTION:LINE. */
static uint64_t runtime_frame_address(struct spaces *spaces, const struct report_frame *frame)
{
	struct buffer text = {0};

	if (frame->file && *frame->file)
		buffer_printf(&text, "%s`", basename(frame->file));
	buffer_printf(&text, frame->line ? "%s:%u" : "%s", frame->name, frame->line);
	struct dict_key key = dict_text(buffer_text(&text), 0);

	pthread_mutex_lock(&spaces->lock);
	const struct dict_entry *entry = spaces->runtime_frames.entries.count < RUNTIME_FRAMES_MAX
	                                         ? dict_add(&spaces->runtime_frames, key)
	                                         : dict_find(&spaces->runtime_frames, key);

	pthread_mutex_unlock(&spaces->lock);
	buffer_free(&text);
	return RUNTIME_FRAME_BASE + (entry ? entry->index : RUNTIME_FRAMES_MAX);
}

/* Generated code is named at once if it can be, since its address may mean other code later. */
static uint64_t machine_frame_address(struct spaces *spaces, const struct stack *stack,
                                      const struct unwind_frame *frame)
{
	char *name = stack_generated_name(stack, frame);
	uint64_t addr = name ? runtime_frame_address(spaces, &(struct report_frame){.name = name})
	                     : frame->pc;

	free(name);
	return addr;
}

size_t spaces_stack(struct spaces *spaces, const struct stack *stack, uint64_t *out,
                    size_t capacity)
{
	size_t count = 0, next = 0;

	for (size_t i = 0; i <= stack->depth && count < capacity; i++) {
		for (; next < stack->runtime_frames.count && count < capacity &&
		       stack->runtime_frames.items[next].at <= i;
		     next++)
			out[count++] = runtime_frame_address(
			        spaces, &stack->runtime_frames.items[next].frame);
		if (i < stack->depth && !stack->frames[i].is_hidden && count < capacity)
			out[count++] = machine_frame_address(spaces, stack, &stack->frames[i]);
	}
	return count;
}

/* False if the address was not made up for a runtime's frame. */
static bool name_runtime_frame(struct spaces *spaces, uint64_t addr, struct buffer *out)
{
	uint64_t index = addr - RUNTIME_FRAME_BASE;

	pthread_mutex_lock(&spaces->lock);
	bool is_known = index < spaces->runtime_frames.entries.count;

	if (is_known)
		text_add_printable(out, spaces->runtime_frames.entries.items[index]->bytes);
	pthread_mutex_unlock(&spaces->lock);
	return is_known;
}

void spaces_name(struct spaces *spaces, uint64_t space, uint64_t addr, bool is_return,
                 enum address_form form, struct buffer *out)
{
	if (name_runtime_frame(spaces, addr, out))
		return;
	struct layout *layout = find_layout(spaces, space, addr - is_return);

	if (layout) {
		name_in_object(layout_find(layout, addr - is_return), addr, is_return, form, out);
		layout_release(layout);
		return;
	}
	if (addr && !space && name_in_kernel(spaces, addr, is_return, form, out))
		return;
	char *name = addr && space && form != AS_MODULE
	                     ? perf_map_name(spaces_pid(space), addr - is_return, PERF_MAP_NO_MARK)
	                     : NULL;

	if (name)
		text_add_printable(out, name);
	else
		buffer_printf(out, "0x%" PRIx64, addr);
	free(name);
}

static void add_line(const char *before, const struct source_frame *frame, struct buffer *out)
{
	if (!frame->file)
		return;
	buffer_printf(out, "%s", before);
	text_add_printable(out, basename(frame->file));
	buffer_printf(out, ":%u", frame->line);
}

void spaces_name_frames(struct spaces *spaces, uint64_t space, uint64_t addr, bool is_return,
                        bool with_line, struct buffer *out)
{
	uint64_t site = addr - is_return;
	struct layout *layout = find_layout(spaces, space, site);
	const struct layout_object *object = layout ? layout_find(layout, site) : NULL;
	source_frames frames = {0};
	bool is_go;

	if (object && object->image)
		frames = frame_source_in_image(object->image, site - object->bias, &is_go);
	for (size_t i = 0; i + 1 < frames.count; i++) {
		text_add_printable(out, object_name(object->path));
		buffer_add(out, "`", 1);
		text_add_printable(out, frames.items[i].name);
		buffer_printf(out, " (");
		add_line("", &frames.items[i], out);
		buffer_printf(out, frames.items[i].file ? ", inlined" : "inlined");
		add_line(" at ", &frames.items[i + 1], out);
		buffer_printf(out, ")\n");
	}
	spaces_name(spaces, space, addr, is_return, AS_ADDRESS, out);
	if (with_line && frames.count && vec_last(&frames)->file) {
		add_line(" (", vec_last(&frames), out);
		buffer_printf(out, ")");
	}
	vec_free(&frames);
	layout_release(layout);
}

uint64_t spaces_round(struct spaces *spaces, uint64_t space, uint64_t addr, enum address_form form)
{
	struct layout *layout = find_layout(spaces, space, addr);
	const struct layout_object *object = layout ? layout_find(layout, addr) : NULL;
	const struct kernel_symbol *symbol = !space && addr ? kernel_symbol_at(addr) : NULL;

	if (symbol)
		addr = form == AS_MODULE ? kernel_module_start(symbol) : symbol->start;
	else if (object && form == AS_MODULE)
		addr = object->start;
	else if (object)
		free(find_symbol(object, addr, &addr));
	layout_release(layout);
	return addr;
}
