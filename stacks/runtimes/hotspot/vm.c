#include "stacks/runtimes/hotspot/vm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/abi.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "symbols/image.h"
#include "tracer/memory.h"
#include "tracer/proc/layout.h"

enum {
	ENTRIES_MAX = 8192,
	ENTRY_SIZE_MAX = 128,
	FLAGS_MAX = 4096,
	NAME_SIZE = 64,
	SYMBOL_LENGTH_MAX = 4096,

	/* A byte of a packed number that is at least this is followed by another. */
	PACKED_CONTINUES = 192,
	PACKED_BITS = 6,
	PACKED_BYTES_MAX = 5,
	FIRST_VERSION_WITHOUT_ZEROS = 20, /* from this one on, each byte is one higher */
};

/* ---- Reading ---- */

bool hotspot_read(const struct hotspot_vm *vm, uint64_t addr, void *out, size_t size)
{
	return memory_peek(vm->pid, addr, out, size) == size ||
	       (vm->tid && memory_peek(vm->tid, addr, out, size) == size);
}

uint64_t hotspot_field(const void *bytes, size_t total, uint64_t offset, size_t size)
{
	uint64_t value = 0;

	if (offset <= total && size <= total - offset)
		memcpy(&value, (const char *)bytes + offset, size);
	return value;
}

uint64_t hotspot_number(const struct hotspot_vm *vm, uint64_t addr, size_t size)
{
	uint64_t value = 0;

	return hotspot_read(vm, addr, &value, size) ? value : 0;
}

uint64_t hotspot_pointer(const struct hotspot_vm *vm, uint64_t addr)
{
	return hotspot_number(vm, addr, sizeof(uint64_t));
}

void hotspot_string(const struct hotspot_vm *vm, uint64_t addr, char *out, size_t size)
{
	size_t in_page = MIN_OF(size, MIN_PAGE_BYTES - addr % MIN_PAGE_BYTES);

	memset(out, 0, size);
	if (!hotspot_read(vm, addr, out, size - 1) && in_page < size)
		hotspot_read(vm, addr, out, in_page);
}

char *hotspot_symbol(const struct hotspot_vm *vm, uint64_t addr)
{
	size_t length = hotspot_number(vm, addr + vm->symbol.length, sizeof(uint16_t));

	if (!length || length > SYMBOL_LENGTH_MAX)
		return NULL;
	char *text = mem_zalloc(length + 1);

	if (hotspot_read(vm, addr + vm->symbol.text, text, length) && strlen(text) == length)
		return text;
	free(text);
	return NULL;
}

bool hotspot_flag_is_on(const struct hotspot_vm *vm, const char *name)
{
	uint64_t flag = hotspot_pointer(vm, vm->statics.flags);
	uint64_t count = hotspot_pointer(vm, vm->statics.flag_count);

	for (size_t i = 0; i < count && i < FLAGS_MAX; i++, flag += vm->flag.size) {
		char own[NAME_SIZE];

		hotspot_string(vm, hotspot_pointer(vm, flag + vm->flag.name), own, sizeof(own));
		if (strcmp(own, name) == 0)
			return hotspot_number(vm, hotspot_pointer(vm, flag + vm->flag.value), 1);
	}
	return false;
}

void hotspot_spell_class(char *name)
{
	/* A hidden class, such as a lambda's, ends in an address that differs from run to run. */
	char *address = strstr(name, "+0x");

	if (address)
		*address = '\0';
	for (char *slash = name; (slash = strchr(slash, '/'));)
		*slash = '.';
}

bool hotspot_class_is_builtin(const char *name)
{
	static const char *const packages[] = {"java.", "jdk.", "sun.", NULL};

	return starts_with_any(name, packages);
}

uint8_t hotspot_stream_byte(struct hotspot_stream *stream)
{
	stream->failed |= stream->at >= stream->end;
	return stream->failed ? 0 : *stream->at++;
}

uint32_t hotspot_stream_number(const struct hotspot_vm *vm, struct hotspot_stream *stream)
{
	uint32_t excess = vm->version >= FIRST_VERSION_WITHOUT_ZEROS, sum = 0;

	for (unsigned i = 0; i < PACKED_BYTES_MAX; i++) {
		uint32_t byte = hotspot_stream_byte(stream);

		sum += (byte - excess) << PACKED_BITS * i;
		if (byte < PACKED_CONTINUES)
			break;
	}
	return sum;
}

/* ---- The tables ---- */

/* A row with no field stands for the type's size. Rows with one member are different versions'
 * names for the same thing. */
static const struct wanted {
	const char *type, *field;
	size_t member;
} wanted[] = {
#define ROW(type, field, member)                                                                   \
	{                                                                                          \
		type, field, offsetof(struct hotspot_vm, member)                                   \
	}
        ROW("Abstract_VM_Version", "_vm_major_version", statics.version),
        ROW("CodeCache", "_heaps", statics.code_heaps),
        ROW("CodeCache", "_low_bound", statics.code_start),
        ROW("CodeCache", "_high_bound", statics.code_end),
        ROW("StubRoutines", "_call_stub_return_address", statics.call_stub_return),
        ROW("ThreadsSMRSupport", "_java_thread_list", statics.threads),
        ROW("Universe", "_collectedHeap", statics.heap),
        ROW("JVMFlag", "flags", statics.flags),
        ROW("JVMFlag", "numFlags", statics.flag_count),
        ROW("CompressedOops", "_narrow_oop._base", statics.reference_base),
        ROW("CompressedOops", "_narrow_oop._shift", statics.reference_shift),
        ROW("CompressedKlassPointers", "_narrow_klass._base", statics.class_base),
        ROW("CompressedKlassPointers", "_narrow_klass._shift", statics.class_shift),
        ROW("java_lang_Class", "_klass_offset", statics.mirror_class),
        ROW("GrowableArrayBase", "_len", list.length),
        ROW("GrowableArray<int>", "_data", list.items),
        ROW("CodeHeap", "_memory", code_heap.memory),
        ROW("CodeHeap", "_segmap", code_heap.map),
        ROW("CodeHeap", "_log2_segment_size", code_heap.segment_bits),
        ROW("VirtualSpace", "_low_boundary", code_heap.start),
        ROW("VirtualSpace", "_high_boundary", code_heap.end),
        ROW("HeapBlock::Header", "_used", code_heap.block_is_used),
        ROW("HeapBlock", "", code_heap.block_size),
        ROW("CodeBlob", "_name", blob.name),
        ROW("CodeBlob", "_size", blob.size),
        ROW("CodeBlob", "_code_begin", blob.start),
        ROW("CodeBlob", "_code_end", blob.end),
        ROW("CodeBlob", "_frame_size", blob.frame_size),
        ROW("CodeBlob", "_frame_complete_offset", blob.frame_complete),
        ROW("nmethod", "", compiled.size),
        ROW("CompiledMethod", "_method", compiled.method),
        ROW("nmethod", "_compile_id", compiled.id),
        ROW("nmethod", "_stub_offset", compiled.stubs),
        ROW("nmethod", "_metadata_offset", compiled.metadata),
        ROW("CompiledMethod", "_scopes_data_begin", compiled.scopes),
        ROW("nmethod", "_scopes_pcs_offset", compiled.places),
        ROW("nmethod", "_dependencies_offset", compiled.places_end),
        ROW("CompiledMethod", "_deopt_handler_begin", compiled.deopt_handler),
        ROW("CompiledMethod", "_deopt_mh_handler_begin", compiled.handle_deopt_handler),
        ROW("nmethod", "_orig_pc_offset", compiled.original_pc),
        ROW("PcDesc", "", place.size),
        ROW("PcDesc", "_pc_offset", place.pc),
        ROW("PcDesc", "_scope_decode_offset", place.scope),
        ROW("Method", "_constMethod", method.body),
        ROW("ConstMethod", "", method.header_size),
        ROW("ConstMethod", "_constants", method.pool),
        ROW("ConstMethod", "_constMethod_size", method.words),
        ROW("ConstMethod", "_flags", method.flags),
        ROW("ConstMethod", "_flags._flags", method.flags),
        ROW("ConstMethod", "_code_size", method.code_size),
        ROW("ConstMethod", "_name_index", method.name),
        ROW("ConstantPool", "", pool.size),
        ROW("ConstantPool", "_pool_holder", pool.holder),
        ROW("ConstantPool", "_length", pool.length),
        ROW("ConstantPool", "_source_file_name_index", pool.source_file),
        ROW("ConstantPool", "_resolved_klasses", pool.classes),
        ROW("Klass", "_name", class.name),
        ROW("Klass", "_super", class.super),
        ROW("Klass", "_java_mirror", class.mirror),
        ROW("Klass", "_layout_helper", class.layout),
        ROW("InstanceKlass", "_constants", class.pool),
        ROW("InstanceKlass", "_fields", class.fields),
        ROW("InstanceKlass", "_fieldinfo_stream", class.fields),
        ROW("Symbol", "_length", symbol.length),
        ROW("Symbol", "_body", symbol.text),
        ROW("ThreadsList", "_length", thread_list.count),
        ROW("ThreadsList", "_threads", thread_list.items),
        ROW("JavaThread", "_threadObj", thread.object),
        ROW("JavaThread", "_osthread", thread.system),
        ROW("OSThread", "_thread_id", thread.tid),
        ROW("JavaThread", "_current_pending_monitor", thread.pending_monitor),
        ROW("JavaThread", "_stack_base", thread.stack_top),
        ROW("JavaThread", "_stack_size", thread.stack_size),
        ROW("ObjectMonitor", "_object", monitor.object),
        ROW("ObjectMonitor", "_owner", monitor.owner),
        ROW("JVMFlag", "", flag.size),
        ROW("JVMFlag", "_name", flag.name),
        ROW("JVMFlag", "_addr", flag.value),
        ROW("oopDesc", "_metadata._klass", object_class),
        ROW("CollectedHeap", "_total_collections", collections),
#undef ROW
};

struct tables {
	struct hotspot_vm *vm;
	const struct layout_object *object;
	bool is_found[sizeof(struct hotspot_vm) / sizeof(uint64_t)];
};

/* The value of the variable gHotSpotVM<table><what>. */
static uint64_t exported(const struct tables *tables, const char *table, const char *what)
{
	char name[NAME_SIZE];

	snprintf(name, sizeof(name), "gHotSpotVM%s%s", table, what);
	uint64_t addr = image_export(tables->object->image, name);

	return addr ? hotspot_pointer(tables->vm, addr + tables->object->bias) : 0;
}

static bool is_wanted(const char *type)
{
	for (size_t i = 0; i < ARRAY_SIZE(wanted); i++)
		if (strcmp(wanted[i].type, type) == 0)
			return true;
	return false;
}

static void take(struct tables *tables, const char *type, const char *field, uint64_t value)
{
	for (size_t i = 0; i < ARRAY_SIZE(wanted); i++) {
		if (strcmp(wanted[i].type, type) != 0 || strcmp(wanted[i].field, field) != 0)
			continue;
		memcpy((char *)tables->vm + wanted[i].member, &value, sizeof(value));
		tables->is_found[wanted[i].member / sizeof(value)] = true;
	}
}

/* Reads the table "Struct", of fields, or "Type". False if it has not been filled in yet. */
static bool read_table(struct tables *tables, const char *table)
{
	bool has_fields = strcmp(table, "Struct") == 0;
	uint64_t addr = exported(tables, table, "s");
	uint64_t size = exported(tables, table, "EntryArrayStride");
	uint64_t type_at = exported(tables, table, "EntryTypeNameOffset");
	uint64_t field_at = exported(tables, table, "EntryFieldNameOffset");
	uint64_t address_at = exported(tables, table, "EntryAddressOffset");
	uint64_t value_at =
	        exported(tables, table, has_fields ? "EntryOffsetOffset" : "EntrySizeOffset");
	char entry[ENTRY_SIZE_MAX], type[NAME_SIZE], field[NAME_SIZE] = "";

	if (!size || size > sizeof(entry) || !value_at)
		return false;
	for (size_t i = 0; i < ENTRIES_MAX; i++, addr += size) {
		if (!hotspot_read(tables->vm, addr, entry, size))
			return false;
		uint64_t name = hotspot_field(entry, size, type_at, sizeof(name)), value = 0;

		if (!name)
			return i > 0;
		hotspot_string(tables->vm, name, type, sizeof(type));
		if (!is_wanted(type))
			continue;
		if (has_fields) {
			name = hotspot_field(entry, size, field_at, sizeof(name));
			hotspot_string(tables->vm, name, field, sizeof(field));
			value = hotspot_field(entry, size, address_at, sizeof(value));
		}
		take(tables, type, field,
		     value ?: hotspot_field(entry, size, value_at, sizeof(value)));
	}
	return true;
}

bool hotspot_vm_open(struct hotspot_vm *vm, pid_t pid, const struct layout_object *object,
                     struct error *err)
{
	struct tables tables = {.vm = vm, .object = object};

	*vm = (struct hotspot_vm){.pid = pid};
	if (!read_table(&tables, "Type") || !read_table(&tables, "Struct"))
		return false;
	vm->version = (unsigned)hotspot_number(vm, vm->statics.version, sizeof(int32_t));
	if (!vm->version)
		return false;
	/* Java 8 and those before it give HotSpot's own version here. */
	if (vm->version != 17 && vm->version != 21)
		return error_set(
		        err,
		        "process %d runs HotSpot %u, and sonde reads only 17 and 21, so its "
		        "stacks have native frames only",
		        pid, vm->version);
	for (size_t i = 0; i < ARRAY_SIZE(wanted); i++)
		if (!tables.is_found[wanted[i].member / sizeof(uint64_t)])
			return error_set(
			        err,
			        "the HotSpot of process %d does not describe its %s, so its "
			        "stacks have native frames only",
			        pid, wanted[i].type);
	return true;
}
