#include "stacks/runtimes/hotspot/heap.h"

#include <string.h>

#include "base/mem.h"

enum {
	SHIFT_LIMIT = 32,
	THREADS_MAX = 1 << 16,
	CLASSES_KEPT = 4096,
	SUPERCLASSES_MAX = 32,
	FIELD_TABLE_MAX = 1 << 14,
	USED_CLASSES_MAX = 64,
	SEARCHED_FIELDS_MAX = 1024,

	/* In a field's access flags. Only Java 17 has the last two there. */
	IS_STATIC = 0x8,
	IS_INJECTED = 0x400,
	HAS_GENERIC_TYPE = 0x800,

	/* Java 21 has an extra number for each of these in a field's own flags. */
	HAS_EXTRA_NUMBER = 1 << 0 | 1 << 2 | 1 << 4,
	FIRST_VERSION_WITH_PACKED_FIELDS = 21,
};

/* ---- Pointers ---- */

/* Learns whether the virtual machine was started with packed pointers. */
static void learn_packing(struct hotspot_heap *heap)
{
	const struct hotspot_vm *vm = heap->vm;

	if (heap->references.size)
		return;
	heap->references = (struct hotspot_packing){
	        hotspot_pointer(vm, vm->statics.reference_base),
	        (unsigned)hotspot_number(vm, vm->statics.reference_shift, 1) % SHIFT_LIMIT,
	        sizeof(uint64_t)};
	heap->classes = (struct hotspot_packing){
	        hotspot_pointer(vm, vm->statics.class_base),
	        (unsigned)hotspot_number(vm, vm->statics.class_shift, 1) % SHIFT_LIMIT,
	        sizeof(uint64_t)};
	if (hotspot_flag_is_on(vm, "UseCompressedOops"))
		heap->references.size = sizeof(uint32_t);
	if (hotspot_flag_is_on(vm, "UseCompressedClassPointers"))
		heap->classes.size = sizeof(uint32_t);
}

static uint64_t unpack(struct hotspot_heap *heap, const struct hotspot_packing *packing,
                       uint64_t addr)
{
	learn_packing(heap);
	uint64_t value = hotspot_number(heap->vm, addr, packing->size);

	return value && packing->size < sizeof(value) ? packing->base + (value << packing->shift)
	                                              : value;
}

static uint64_t reference_at(struct hotspot_heap *heap, uint64_t addr)
{
	return unpack(heap, &heap->references, addr);
}

static uint64_t class_of(struct hotspot_heap *heap, uint64_t object)
{
	return unpack(heap, &heap->classes, object + heap->vm->object_class);
}

size_t hotspot_reference_size(struct hotspot_heap *heap)
{
	learn_packing(heap);
	return heap->references.size;
}

uint64_t hotspot_collection_counter(const struct hotspot_heap *heap)
{
	return hotspot_pointer(heap->vm, heap->vm->statics.heap) + heap->vm->collections;
}

/* ---- The fields of a class ---- */

struct field {
	char *name;
	uint32_t offset;
	bool is_static, is_reference;
	bool is_lock; /* its type is named like one */
};

/* The class's own, and the instance fields that it inherits. */
struct fields {
	uint64_t name; /* the class's Symbol, which tells it from another at its address */
	VEC(struct field) list;
};

struct field_record {
	uint32_t access, name, type, offset;
};

typedef VEC(struct field_record) field_record_vec;

/* Six numbers for each field, and then one more for each that has a generic type. */
static void decode_plain_fields(const uint16_t *numbers, size_t count, field_record_vec *out)
{
	for (size_t i = 0; i + 6 <= count; i += 6) {
		const uint16_t *field = numbers + i;

		count -= (field[0] & HAS_GENERIC_TYPE) != 0;
		if (!(field[0] & IS_INJECTED))
			vec_push(out,
			         (struct field_record){field[0], field[1], field[2],
			                               ((uint32_t)field[5] << 16 | field[4]) >> 2});
	}
}

/* The program's fields come before those that the virtual machine has added. */
static void decode_packed_fields(const struct hotspot_vm *vm, struct hotspot_stream stream,
                                 field_record_vec *out)
{
	uint32_t count = hotspot_stream_number(vm, &stream);

	hotspot_stream_number(vm, &stream);
	while (count-- && !stream.failed) {
		struct field_record field;

		field.name = hotspot_stream_number(vm, &stream);
		field.type = hotspot_stream_number(vm, &stream);
		field.offset = hotspot_stream_number(vm, &stream);
		field.access = hotspot_stream_number(vm, &stream);
		for (uint32_t extras = hotspot_stream_number(vm, &stream) & HAS_EXTRA_NUMBER;
		     extras; extras &= extras - 1)
			hotspot_stream_number(vm, &stream);
		if (!stream.failed)
			vec_push(out, field);
	}
}

static field_record_vec read_field_records(const struct hotspot_vm *vm, uint64_t class)
{
	bool is_packed = vm->version >= FIRST_VERSION_WITH_PACKED_FIELDS;
	uint64_t table = hotspot_pointer(vm, class + vm->class.fields);
	size_t count = hotspot_number(vm, table, sizeof(int32_t));
	size_t size = is_packed ? count : count * sizeof(uint16_t);
	field_record_vec records = {0};

	if (!count || count > FIELD_TABLE_MAX)
		return records;
	void *bytes = mem_zalloc(size);

	if (!hotspot_read(vm, table + sizeof(int32_t), bytes, size))
		count = size = 0;
	if (is_packed)
		decode_packed_fields(
		        vm, (struct hotspot_stream){.at = bytes, .end = (uint8_t *)bytes + size},
		        &records);
	else
		decode_plain_fields(bytes, count, &records);
	free(bytes);
	return records;
}

static char *constant(const struct hotspot_vm *vm, uint64_t pool, uint64_t index)
{
	return hotspot_symbol(vm,
	                      hotspot_pointer(vm, pool + vm->pool.size + index * sizeof(index)));
}

static void add_fields(const struct hotspot_vm *vm, uint64_t class, bool is_inherited,
                       struct fields *fields)
{
	uint64_t pool = hotspot_pointer(vm, class + vm->class.pool);
	field_record_vec records = read_field_records(vm, class);

	vec_foreach (record, &records) {
		bool is_static = record->access & IS_STATIC;
		char *type = is_static && is_inherited ? NULL : constant(vm, pool, record->type);
		char *name = type ? constant(vm, pool, record->name) : NULL;

		if (name)
			vec_push(&fields->list, (struct field){name, record->offset, is_static,
			                                       *type == 'L' || *type == '[',
			                                       strstr(type, "Lock")});
		free(type);
	}
	vec_free(&records);
}

static void clear_fields(struct fields *fields)
{
	vec_foreach (field, &fields->list)
		free(field->name);
	vec_free(&fields->list);
}

void hotspot_heap_free(struct hotspot_heap *heap)
{
	map_foreach (entry, &heap->fields)
		clear_fields(entry->value);
	map_free_with_values(&heap->fields);
	map_free(&heap->threads);
}

/* The result lasts until the heap's fields are freed. An array has none. */
static const struct fields *fields_of(struct hotspot_heap *heap, uint64_t class)
{
	static const struct fields none;
	const struct hotspot_vm *vm = heap->vm;
	uint64_t name = hotspot_pointer(vm, class + vm->class.name);
	struct fields *fields = map_get(&heap->fields, class);

	if (fields)
		return fields->name == name ? fields : &none;
	if (!name || (int32_t)hotspot_number(vm, class + vm->class.layout, sizeof(int32_t)) <= 0)
		return &none;
	fields = map_obtain(&heap->fields, class, sizeof(*fields));
	fields->name = name;
	for (size_t i = 0; class && i < SUPERCLASSES_MAX; i++) {
		add_fields(vm, class, i > 0, fields);
		class = hotspot_pointer(vm, class + vm->class.super);
	}
	return fields;
}

/* 0 if the object has no such field. A superclass's field wins over one that hides it. */
static uint32_t offset_of(struct hotspot_heap *heap, uint64_t object, const char *name)
{
	const struct fields *fields = fields_of(heap, class_of(heap, object));
	uint32_t offset = 0;

	vec_foreach (field, &fields->list)
		if (!field->is_static && strcmp(field->name, name) == 0)
			offset = field->offset;
	return offset;
}

static uint64_t reference_in(struct hotspot_heap *heap, uint64_t object, const char *name)
{
	uint32_t offset = offset_of(heap, object, name);

	return offset ? reference_at(heap, object + offset) : 0;
}

/* ---- Naming an object ---- */

static char *class_name(const struct hotspot_vm *vm, uint64_t class)
{
	char *name = hotspot_symbol(vm, hotspot_pointer(vm, class + vm->class.name));

	if (name)
		hotspot_spell_class(name);
	return name;
}

char *hotspot_object_class(struct hotspot_heap *heap, uint64_t object)
{
	const struct hotspot_vm *vm = heap->vm;
	char *name = class_name(vm, class_of(heap, object));

	if (!name || strcmp(name, "java.lang.Class") != 0)
		return name;
	uint64_t offset = hotspot_number(vm, vm->statics.mirror_class, sizeof(int32_t));
	char *meant = class_name(vm, hotspot_pointer(vm, object + offset));

	if (meant) {
		free(name);
		name = mem_printf("%s.class", meant);
		free(meant);
	}
	return name;
}

struct search {
	struct hotspot_heap *heap;
	uint64_t object;
	bool looks_inside; /* the objects in static fields, and not at them */
	size_t fields_left;
};

/* Threads that wait for a ReentrantLock are parked for its field `sync`. */
static bool leads_to_object(struct search *search, const struct field *field, uint64_t value)
{
	return value == search->object ||
	       (value && field->is_lock &&
	        reference_in(search->heap, value, "sync") == search->object);
}

/* Reads a field, if it is a reference of the wanted kind and the search may go on; else gives 0. */
static uint64_t follow(struct search *search, uint64_t holder, const struct field *field,
                       bool wants_static)
{
	if (!field->is_reference || field->is_static != wants_static || !search->fields_left)
		return 0;
	search->fields_left--;
	return reference_at(search->heap, holder + field->offset);
}

static const struct field *search_object(struct search *search, uint64_t holder)
{
	const struct fields *fields = fields_of(search->heap, class_of(search->heap, holder));

	vec_foreach (field, &fields->list)
		if (leads_to_object(search, field, follow(search, holder, field, false)))
			return field;
	return NULL;
}

/* A class's static fields are in the object that stands for it. */
static char *search_class(struct search *search, uint64_t class)
{
	const struct hotspot_vm *vm = search->heap->vm;
	uint64_t mirror = hotspot_pointer(vm, hotspot_pointer(vm, class + vm->class.mirror));
	const struct fields *fields = fields_of(search->heap, class);

	vec_foreach (field, &fields->list) {
		uint64_t value = mirror ? follow(search, mirror, field, true) : 0;
		const struct field *inner =
		        value && search->looks_inside ? search_object(search, value) : NULL;

		if (!inner && (search->looks_inside || !leads_to_object(search, field, value)))
			continue;
		char *owner = class_name(vm, class);
		char *name = mem_printf("%s.%s%s%s", owner ?: "?", field->name, inner ? "." : "",
		                        inner ? inner->name : "");

		free(owner);
		return name;
	}
	return NULL;
}

/* Leaves out those of the JDK, which a program uses many of. */
static void add_used_classes(const struct hotspot_vm *vm, uint64_t pool, address_vec *classes)
{
	uint64_t list = hotspot_pointer(vm, pool + vm->pool.classes);
	uint64_t count = hotspot_number(vm, list, sizeof(int32_t));

	for (size_t i = 1; i <= count && i <= USED_CLASSES_MAX; i++) {
		uint64_t class = hotspot_pointer(vm, list + i * sizeof(class));
		char *name = class ? class_name(vm, class) : NULL;

		if (name && !hotspot_class_is_builtin(name))
			vec_push(classes, class);
		free(name);
	}
}

char *hotspot_object_variable(struct hotspot_heap *heap, uint64_t object, const address_vec *pools)
{
	struct search search = {heap, object, false, SEARCHED_FIELDS_MAX};
	address_vec classes = {0};
	char *name = NULL;

	if (!object || !pools->count)
		return NULL;
	if (heap->fields.count > CLASSES_KEPT)
		hotspot_heap_free(heap);
	vec_foreach (pool, pools)
		vec_push(&classes, hotspot_pointer(heap->vm, *pool + heap->vm->pool.holder));
	add_used_classes(heap->vm, pools->items[0], &classes);
	for (int pass = 0; pass < 2; pass++) {
		search.looks_inside = pass;
		vec_foreach (class, &classes)
			name = name ?: search_class(&search, *class);
	}
	vec_free(&classes);
	return name;
}

/* ---- Threads ---- */

/* The addresses of the JavaThread structures. */
static address_vec list_threads(const struct hotspot_vm *vm)
{
	uint64_t list = hotspot_pointer(vm, vm->statics.threads);
	size_t count = hotspot_number(vm, list + vm->thread_list.count, sizeof(uint32_t));
	address_vec threads = {0};

	if (!count || count > THREADS_MAX)
		return threads;
	vec_reserve(&threads, count);
	if (hotspot_read(vm, hotspot_pointer(vm, list + vm->thread_list.items), threads.items,
	                 count * sizeof(uint64_t)))
		threads.count = count;
	return threads;
}

static pid_t tid_of(const struct hotspot_vm *vm, uint64_t thread)
{
	uint64_t system = hotspot_pointer(vm, thread + vm->thread.system);

	return (pid_t)hotspot_number(vm, system + vm->thread.tid, sizeof(pid_t));
}

static uint64_t find_thread(struct hotspot_heap *heap, pid_t tid)
{
	uint64_t found = (uintptr_t)map_get(&heap->threads, (uint64_t)tid);

	if (found && tid_of(heap->vm, found) == tid)
		return found;
	address_vec threads = list_threads(heap->vm);

	map_free(&heap->threads);
	vec_foreach (thread, &threads)
		if (*thread)
			map_put(&heap->threads, (uint64_t)tid_of(heap->vm, *thread),
			        (void *)*thread);
	vec_free(&threads);
	return (uintptr_t)map_get(&heap->threads, (uint64_t)tid);
}

bool hotspot_thread_wait(struct hotspot_heap *heap, pid_t tid, struct hotspot_wait *out)
{
	const struct hotspot_vm *vm = heap->vm;
	uint64_t thread = tid ? find_thread(heap, tid) : 0;

	if (!thread)
		return false;
	*out = (struct hotspot_wait){
	        .monitor = hotspot_pointer(vm, thread + vm->thread.pending_monitor)};
	out->handle = hotspot_pointer(vm, out->monitor ? out->monitor + vm->monitor.object
	                                               : thread + vm->thread.object);
	out->object = hotspot_pointer(vm, out->handle);
	if (!out->monitor) {
		out->blocker_offset = offset_of(heap, out->object, "parkBlocker");
		out->object = reference_in(heap, out->object, "parkBlocker");
	}
	return true;
}

/* A monitor that was inflated while it was held knows only an address on its owner's stack. */
static bool is_owner(const struct hotspot_vm *vm, uint64_t thread, uint64_t owner)
{
	return thread == owner || hotspot_pointer(vm, thread + vm->thread.stack_top) - owner <
	                                  hotspot_pointer(vm, thread + vm->thread.stack_size);
}

pid_t hotspot_wait_owner(struct hotspot_heap *heap, const struct hotspot_wait *wait)
{
	const struct hotspot_vm *vm = heap->vm;
	uint64_t owner = 0;
	pid_t tid = 0;

	if (wait->monitor) {
		owner = hotspot_pointer(vm, wait->monitor + vm->monitor.owner);
	} else {
		uint64_t thread = reference_in(heap, wait->object, "exclusiveOwnerThread");
		uint32_t offset = offset_of(heap, thread, "eetop");

		owner = offset ? hotspot_pointer(vm, thread + offset) : 0;
	}
	if (!owner)
		return 0;
	address_vec threads = list_threads(vm);

	/* Many threads may wait for one, so the last owner is tried first. */
	for (size_t i = 0; !tid && i < threads.count; i++) {
		size_t at = (heap->last_owner + i) % threads.count;

		if (is_owner(vm, threads.items[at], owner)) {
			tid = tid_of(vm, threads.items[at]);
			heap->last_owner = at;
		}
	}
	vec_free(&threads);
	return tid;
}
