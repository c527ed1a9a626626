#include "stacks/runtimes/go/goroutines.h"

#include <pthread.h>
#include <string.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/strings.h"
#include "stacks/runtime.h"
#include "stacks/runtimes/go/record.h"
#include "tracer/memory.h"

enum {
	WORD = sizeof(uint64_t),
	GOROUTINES_MAX = 1 << 24,
	STACK_BYTES_MAX = 128 << 10,
	RECORD_BYTES = 256,
};

/* The runtime's numbers. */
enum status {
	STATUS_RUNNABLE = 1,
	STATUS_RUNNING = 2,
	STATUS_SYSTEM_CALL = 3,
	STATUS_WAITING = 4,
	STATUS_COPYING_STACK = 8,
	STATUS_PREEMPTED = 9,
	STATUS_LEAKED = 10,
	STATUS_BEING_SCANNED = 0x1000, /* a flag */
};

static struct {
	pthread_mutex_t lock;
	struct map layouts; /* by the image's serial; zeroed if it is unknown */
} known = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct go_layout layout_of(struct image *img)
{
	pthread_mutex_lock(&known.lock);
	bool is_new = !map_get(&known.layouts, image_serial(img));
	struct go_layout *kept = map_obtain(&known.layouts, image_serial(img), sizeof(*kept));

	if (is_new && !machine_find_go_layout(img, kept))
		*kept = (struct go_layout){0};
	struct go_layout layout = *kept;
	struct error err;

	pthread_mutex_unlock(&known.lock);
	if (is_new && !layout.all) {
		error_set(&err,
		          "%s has a version of Go that sonde does not know, so it shows threads "
		          "and not goroutines",
		          image_name(img));
		runtime_tell(err.message);
	}
	return layout;
}

bool go_process_find(pid_t pid, struct layout *layout, struct go_process *out)
{
	size_t count = 0;
	const struct layout_object *objects = layout ? layout_objects(layout, &count) : NULL;

	for (size_t i = 0; i < count; i++) {
		if (!objects[i].image || !image_is_go(objects[i].image))
			continue;
		struct go_layout found = layout_of(objects[i].image);

		*out = (struct go_process){pid, layout, found.all + objects[i].bias,
		                           found.status_at};
		return found.all;
	}
	return false;
}

uint32_t go_id_offset(struct image *img)
{
	uint32_t status_at = layout_of(img).status_at;

	return status_at ? status_at + WORD : 0;
}

/* The runtime never frees an array that it has outgrown while a reader may be in it, but a length
 * may be newer than its pointer. So each record is checked when it is read. */
static size_t read_slice(const struct go_process *process, uint64_t *array)
{
	uint64_t slice[2] = {0};

	memory_peek(process->pid, process->all, slice, sizeof(slice));
	*array = slice[0];
	return slice[1] <= GOROUTINES_MAX ? slice[1] : 0;
}

size_t go_process_count(const struct go_process *process)
{
	uint64_t array;

	return read_slice(process, &array);
}

uint64_t *go_process_records(const struct go_process *process, size_t first, size_t stride,
                             size_t *count)
{
	uint64_t array;
	size_t length = read_slice(process, &array);
	uint64_t *records = mem_array(length / stride + 1, WORD);

	*count = stride == 1 ? memory_peek(process->pid, array, records, length * WORD) / WORD : 0;
	for (size_t i = first; stride > 1 && i < length; i += stride)
		*count +=
		        memory_peek(process->pid, array + i * WORD, &records[*count], WORD) == WORD;
	return records;
}

static enum goroutine_state state_of(uint32_t status)
{
	switch (status & ~(uint32_t)STATUS_BEING_SCANNED) {
	case STATUS_RUNNING:
	case STATUS_COPYING_STACK:
		return GOROUTINE_RUNNING;
	case STATUS_SYSTEM_CALL:
		return GOROUTINE_IN_SYSTEM_CALL;
	case STATUS_RUNNABLE:
	case STATUS_WAITING:
	case STATUS_PREEMPTED:
	case STATUS_LEAKED:
		return GOROUTINE_PARKED;
	default:
		return GOROUTINE_GONE;
	}
}

struct goroutine goroutine_read(const struct go_process *process, uint64_t record)
{
	uint8_t bytes[RECORD_BYTES];
	size_t size = process->status_at + 2UL * WORD;
	struct go_record start;
	uint32_t status;
	uint64_t id;

	if (memory_peek(process->pid, record, bytes, size) != size)
		return (struct goroutine){0};
	memcpy(&start, bytes, sizeof(start));
	memcpy(&status, bytes + process->status_at, sizeof(status));
	memcpy(&id, bytes + process->status_at + WORD, sizeof(id));
	if (start.self != record)
		return (struct goroutine){0};
	enum goroutine_state state = state_of(status);

	/* One that waits for the collector on its thread's own stack still has that thread. */
	if (state == GOROUTINE_PARKED && start.thread)
		state = GOROUTINE_RUNNING;
	return (struct goroutine){
	        record,          id,
	        start.stack_low, start.stack_high,
	        start.sp,        start.pc,
	        state,           (status & ~(uint32_t)STATUS_BEING_SCANNED) == STATUS_RUNNABLE};
}

bool goroutine_copy_stack(const struct go_process *process, const struct goroutine *goroutine,
                          struct stack_copy *out)
{
	if (goroutine->state < GOROUTINE_IN_SYSTEM_CALL || goroutine->sp < goroutine->stack_low ||
	    goroutine->sp >= goroutine->stack_high)
		return false;
	size_t size = MIN_OF(goroutine->stack_high - goroutine->sp, (uint64_t)STACK_BYTES_MAX);
	uint8_t *bytes = mem_resize(NULL, size, 2);

	/* It may run and come back to the same depth, so the bytes too must be the same twice. */
	bool is_steady = memory_peek(process->pid, goroutine->sp, bytes, size) == size &&
	                 memory_peek(process->pid, goroutine->sp, bytes + size, size) == size &&
	                 !memcmp(bytes, bytes + size, size);
	struct goroutine after = goroutine_read(process, goroutine->record);

	if (!is_steady || after.state != goroutine->state || after.id != goroutine->id ||
	    after.sp != goroutine->sp || after.pc != goroutine->pc) {
		free(bytes);
		return false;
	}
	*out = (struct stack_copy){.pid = process->pid,
	                           .tid = process->pid,
	                           .layout = layout_retain(process->layout),
	                           .registers.known = 1 << REGISTER_PC | 1 << REGISTER_SP,
	                           .start = goroutine->sp,
	                           .bytes = bytes,
	                           .size = size};
	out->registers.value[REGISTER_PC] = goroutine->pc;
	out->registers.value[REGISTER_SP] = goroutine->sp;
	return true;
}

const char *go_function_of(const struct stack *stack, size_t frame)
{
	uint64_t site = unwind_frame_site(&stack->frames[frame]);
	const struct layout_object *object = layout_find(stack->layout, site);
	const struct code_range *range =
	        object && object->image ? image_range_at(object->image, site - object->bias) : NULL;

	return range && range->symbol ? range->symbol->name : "";
}

bool goroutine_is_internal(const struct stack *stack)
{
	static const char *const libraries[] = {"runtime.", "os/signal.", "unique.", "internal/",
	                                        NULL};

	for (size_t i = 0; i < stack->depth; i++) {
		const char *name = go_function_of(stack, i);

		if (!starts_with_any(name, libraries))
			return false;
	}
	return true;
}
