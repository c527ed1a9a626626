/* An image's open DWARF, shared by the files that read it. Private to symbols/. */
#pragma once
#include <dwarf.h>

#include "base/map.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/dwarf/signature.h"
#include "symbols/image_private.h"

enum {
	DEBUG_DEPTH_MAX = 64, /* of nested entries and types, which damaged DWARF makes endless */
	DEBUG_FIELDS_MAX = 1 << 16, /* looked at in one value: depth alone would allow 2^64 */
};

struct unit_range {
	uint64_t start, end;
	Dwarf_Die unit;
};

/* libdw is not thread-safe, so all of this is used under `lock`. It is not the image's lock, which
 * a thread that the target waits for may need. */
struct debug_info {
	pthread_mutex_t lock; /* recursive */
	struct image *img;
	bool is_opened, has_definitions, has_inlined;
	Elf *elf;
	Dwarf *dwarf;
	VEC(void *) blocks; /* freed with this */

	VEC(struct unit_range) units; /* sorted */
	struct map types;             /* by the address of their entry */
	struct map signatures;        /* by the function's address */
	struct map named_types;       /* Dwarf_Die by the hash of "struct node" or "size_t" */
	struct map enumerators;       /* by the hash of their name */
	struct map variables;         /* Dwarf_Die by address */
	VEC(struct inlined_function) inlined;
	struct map inlined_by_origin;
};

/* What type.h lends is the first field of this. */
struct debug_type {
	struct type type;
	struct debug_info *info;
	Dwarf_Die die; /* beneath typedefs and qualifiers */
	bool has_members;
	struct type_member *members;
	size_t member_count;
};

struct debug_info *debug_create(struct image *img);
void debug_destroy(struct debug_info *info);

/* Opens the DWARF if need be, and locks it. NULL, with nothing to unlock, if there is none. */
struct debug_info *debug_lock(struct image *img);
void debug_unlock(struct debug_info *info);

void *debug_keep(struct debug_info *info, void *block);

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

int die_language(Dwarf_Die *die);         /* the DW_LANG_ of its unit, or -1 */
const char *die_producer(Dwarf_Die *die); /* the compiler of its unit, often with options; or "" */

/* Of a variable that has one fixed place. For a thread-local one, that is its offset in PT_TLS. */
bool die_variable_address(Dwarf_Die *die, uint64_t *addr, bool *is_thread_local);

const struct type *debug_type_of(struct debug_info *info, Dwarf_Die *die); /* its DW_AT_type */

/* The entry beneath a type's typedefs and qualifiers. An array has none. */
static inline Dwarf_Die *type_die(const struct type *type)
{
	return &((struct debug_type *)type)->die;
}

/* cxx_abi.c */
enum passing {
	PASSED_BY_VALUE,
	PASSED_BY_ADDRESS,
	PASSED_UNKNOWN
};

enum passing type_passing(const struct type *type);

/* The most that the source asks for, for a struct or union or its own fields; or 1. */
uint64_t type_stated_alignment(const struct type *type);

/* entry_location.c */
enum compiler_family {
	COMPILER_OTHER,
	COMPILER_GCC,
	COMPILER_GCC_UNOPTIMISED,
	COMPILER_LLVM,
	COMPILER_GO
};

struct stated {
	struct location location; /* if DWARF gives the whole value in a way that we can use */
	uint8_t first_register;   /* of its first bytes or its address, or DWARF_NO_REGISTER */
	bool is_indirect;         /* the function reaches it through a pointer */
	bool is_somewhere, is_at_entry; /* it has a location at all, and one for the entry */
	bool holds_throughout; /* that one is for the whole function, or for all but its prologue */
	bool is_in_memory;     /* it is in memory, as all are in unoptimised code */
};

/* `parameter` is NULL if this copy of the function lacks it. */
struct stated stated_location(Dwarf_Die *parameter, const struct type *type, uint64_t addr,
                              enum compiler_family compiler);

/* What depends on the processor: the locations that the C calling convention gives, as far as the
 * types tell; whether a compiler's own convention might pass an argument in a register; and whether
 * a place on the stack might be one that another convention leaves for the callee to fill. */
void machine_locate_arguments(struct signature *signature, enum compiler_family compiler);
bool machine_may_be_unfilled(const struct location *location);
bool machine_may_pass_in(unsigned number, bool is_go);
