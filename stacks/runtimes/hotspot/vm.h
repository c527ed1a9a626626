/* A HotSpot virtual machine in another process: where its structures keep their fields, and how to
 * read them. libjvm.so describes itself in gHotSpotVMStructs and its sister tables. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct error;
struct layout_object;

/* Each member but the first three is a field's offset, a static field's address or a type's size.
 * vm.c has HotSpot's names for them. */
struct hotspot_vm {
	pid_t pid, tid; /* memory is read through the first, or else the second */
	unsigned version;

	struct {
		uint64_t version, code_heaps, call_stub_return, threads, heap, flags, flag_count;
		uint64_t reference_base, reference_shift, class_base, class_shift, mirror_class;
		uint64_t code_start, code_end;
	} statics;
	struct {
		uint64_t length, items;
	} list;
	struct {
		uint64_t memory, map, segment_bits, start, end, block_is_used, block_size;
	} code_heap;
	struct {
		uint64_t name, size, start, end, frame_size, frame_complete;
	} blob;
	struct {
		uint64_t size, method, id, stubs, metadata, scopes, places, places_end;
		uint64_t deopt_handler, handle_deopt_handler, original_pc;
	} compiled;
	struct {
		uint64_t size, pc, scope;
	} place;
	struct {
		uint64_t body, header_size, pool, words, flags, code_size, name;
	} method;
	struct {
		uint64_t size, holder, length, source_file, classes;
	} pool;
	struct {
		uint64_t name, super, mirror, pool, fields, layout;
	} class;
	struct {
		uint64_t length, text;
	} symbol;
	struct {
		uint64_t count, items;
	} thread_list;
	struct {
		uint64_t object, system, tid, pending_monitor, stack_top, stack_size;
	} thread;
	struct {
		uint64_t object, owner;
	} monitor;
	struct {
		uint64_t size, name, value;
	} flag;
	uint64_t object_class, collections;
};

/* Fills vm from the process that has loaded that libjvm.so. For an unknown version it returns
 * false and fills err. False alone means that the library is not ready, or the process has gone. */
bool hotspot_vm_open(struct hotspot_vm *vm, pid_t pid, const struct layout_object *object,
                     struct error *err);

bool hotspot_read(const struct hotspot_vm *vm, uint64_t addr, void *out, size_t size);

/* An unsigned number of 1 to 8 bytes, or a pointer. Both give 0 if it cannot be read, so a chain of
 * them needs one test, at its end. */
uint64_t hotspot_number(const struct hotspot_vm *vm, uint64_t addr, size_t size);
uint64_t hotspot_pointer(const struct hotspot_vm *vm, uint64_t addr);

/* The same from a copy of a structure. A field that lies outside the copy gives 0. */
uint64_t hotspot_field(const void *bytes, size_t total, uint64_t offset, size_t size);

/* A C string, cut to fit; empty if it cannot be read. */
void hotspot_string(const struct hotspot_vm *vm, uint64_t addr, char *out, size_t size);

/* The text of a Symbol, which the caller frees; NULL if there is none at addr. */
char *hotspot_symbol(const struct hotspot_vm *vm, uint64_t addr);

/* Whether a boolean option, such as UseCompressedOops, is on. It reads through the list of them
 * all. */
bool hotspot_flag_is_on(const struct hotspot_vm *vm, const char *name);

/* Respells a class's name in place, from the virtual machine's way to Java's. */
void hotspot_spell_class(char *name);

/* Whether a name that is spelt so begins with one of the JDK's own packages. */
bool hotspot_class_is_builtin(const char *name);

/* HotSpot packs its tables as numbers of one to five bytes. Reading past the end sets `failed`. */
struct hotspot_stream {
	const uint8_t *at, *end;
	bool failed;
};

uint8_t hotspot_stream_byte(struct hotspot_stream *stream);
uint32_t hotspot_stream_number(const struct hotspot_vm *vm, struct hotspot_stream *stream);
