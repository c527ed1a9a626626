/* An image's open DWARF, shared by the files that read it. Private to symbols/. */
#pragma once
#include <dwarf.h>

#include "base/dict.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/dwarf/dwarf_file.h"
#include "symbols/dwarf/sequence.h"
#include "symbols/dwarf/signature.h"
#include "symbols/dwarf/units.h"
#include "symbols/image_private.h"

enum {
	DEBUG_DEPTH_MAX = 64, /* of nested entries and types, which damaged DWARF makes endless */
	DEBUG_FIELDS_MAX = 1 << 16, /* looked at in one value: depth alone would allow 2^64 */
};

/* libdw is not thread-safe, so all of this is used under `lock`. It is not the image's lock, which
 * a thread that the target waits for may need. */
struct debug_info {
	pthread_mutex_t lock; /* recursive */
	struct image *img;
	bool is_opened, is_loaded, has_definitions, has_inlined;
	struct dwarf_file file, shared; /* the second has what dwz moved out of several files */
	struct elf_file *shared_elf;
	struct split_files *split_files;
	struct source_index *source_index;
	VEC(void *) blocks; /* freed with this */

	VEC(struct debug_unit) units;
	VEC(struct unit_range) unit_ranges; /* sorted */
	struct map types;                   /* by the address of their entry */
	struct map signatures;              /* by the function's address */
	struct dict named_types; /* Dwarf_Die by keyword and name, as "struct node" or "size_t" */
	struct dict enumerators; /* by name */
	struct map variables;    /* Dwarf_Die by address */
	VEC(struct inlined_function) inlined;
	struct dict inlined_origins; /* in the order of `inlined` */
};

/* Each struct type that type.h returns is the first field of one of these. */
struct debug_type {
	struct type type;
	struct debug_info *info;
	Dwarf_Die die; /* beneath typedefs and qualifiers */
	bool has_members;
	struct type_member *members;
	size_t member_count;
	bool has_sequence;
	struct sequence sequence;
};

/* Opens the DWARF if need be, and locks it. NULL, with nothing to unlock, if there is none. */
struct debug_info *debug_lock(struct image *img);
void debug_unlock(struct debug_info *info);

/* The same without reading it all. Only the units given to debug_unit_die can then be used, and
 * their strings only through dwarf_file_load_string. */
struct debug_info *debug_lock_lazily(struct image *img);

void source_index_free(struct source_index *index); /* accepts NULL */

void *debug_keep(struct debug_info *info, void *block); /* frees it with info; returns it */

#define die_foreach_child(child, parent)                                                           \
	for (Dwarf_Die child, *child##_more = dwarf_child(parent, &(child)) ? NULL : &(child);     \
	     child##_more;                                                                         \
	     child##_more = dwarf_siblingof(&(child), &(child)) ? NULL : child##_more)

/* Calls visit on every entry of every unit, and goes into those for which it returns true. */
typedef bool die_visitor(struct debug_info *info, Dwarf_Die *die, void *context);
void debug_walk(struct debug_info *info, die_visitor *visit, void *context);
void debug_walk_unit_at(struct debug_info *info, uint64_t addr, die_visitor *visit, void *context);

bool debug_function_at(struct debug_info *info, uint64_t addr, Dwarf_Die *function);

/* These follow an entry to its abstract origin and its declaration. */
uint64_t die_number(Dwarf_Die *die, unsigned attribute, uint64_t otherwise);
bool die_flag(Dwarf_Die *die, unsigned attribute);
bool die_reference(Dwarf_Die *die, unsigned attribute, Dwarf_Die *out);
const char *die_name(Dwarf_Die *die); /* "" if it has none */

/* A function's name as reports show it, with its namespace and class; or NULL. The entry may be an
 * inlined copy. The caller frees the result. */
char *die_function_name(struct debug_info *info, Dwarf_Die *function);

int die_language(Dwarf_Die *die);         /* the DW_LANG_ of its unit, or -1 */
const char *die_producer(Dwarf_Die *die); /* the compiler of its unit, often with options; or "" */

/* Its DW_AT_location, ready for libdw's functions; false if it has none. */
bool die_location(Dwarf_Die *die, Dwarf_Attribute *out);

/* The address of a variable that has a fixed one. For a thread-local variable, it is the offset in
 * PT_TLS. */
bool die_variable_address(Dwarf_Die *die, uint64_t *addr, bool *is_thread_local);

const struct type *debug_type_of(struct debug_info *info, Dwarf_Die *die); /* its DW_AT_type */
const struct type *debug_void_type(void);

/* A struct with a nameless member for the type of each entry, for Go's several results. */
const struct type *debug_tuple_of(struct debug_info *info, Dwarf_Die *dies, size_t count);

/* The entry beneath a type's typedefs and qualifiers. An array has none. */
static inline Dwarf_Die *type_die(const struct type *type)
{
	return &((struct debug_type *)type)->die;
}

/* cxx_abi.c: how the language wants a value of that type to be passed. */
enum passing {
	PASSED_BY_VALUE,
	PASSED_BY_ADDRESS,
	PASSED_UNKNOWN
};

enum passing type_passing(const struct type *type);

/* The largest alignment that the source declares for a struct or union or its fields; or 1. */
uint64_t type_declared_alignment(const struct type *type);

/* entry_location.c */
enum compiler_family {
	COMPILER_OTHER,
	COMPILER_GCC,
	COMPILER_GCC_UNOPTIMISED,
	COMPILER_LLVM,
	COMPILER_GO
};

/* Where DWARF says that a parameter is at its function's first instruction. */
struct entry_location {
	struct location location; /* set if DWARF locates the whole value in a form that we read */
	uint8_t first_register;   /* holds its first bytes or its address; or DWARF_NO_REGISTER */
	bool is_indirect;         /* the function reaches it through a pointer */
	bool is_somewhere;        /* it has a location at some instruction */
	bool is_at_entry;         /* it has one at the first instruction */
	bool holds_throughout; /* one location covers the function, perhaps wrongly its prologue */
	bool is_in_memory;     /* as every parameter is in unoptimised code */
};

/* `parameter` is NULL if this copy of the function lacks it. */
struct entry_location entry_location_read(Dwarf_Die *parameter, const struct type *type,
                                          uint64_t addr, enum compiler_family compiler);

/* A port supplies the rest. This sets the locations that the C calling convention gives, as far as
 * the types determine them. A parameter that is marked as indirect is passed by its address. */
void machine_locate_arguments(struct signature *signature, enum compiler_family compiler);
void machine_locate_go_arguments(struct signature *signature, const struct entry_location *dwarf);

/* Whether this may be a stack slot that some convention reserves for the callee to fill. */
bool machine_may_be_unfilled(const struct location *location);

/* Whether a compiler's private convention might pass an argument in that register. */
bool machine_may_pass_in(unsigned number, bool is_go);

/* The location of a value that lies `offset` bytes above the caller's stack pointer. */
struct location machine_stack_location(uint64_t offset);
