/* Private to d/compiler/: making, laying out and comparing types. */
#pragma once
#include "d/compiler/syntax/compiler.h"

void types_start(struct compiler *c);

struct dtype *integer_type(struct compiler *c, unsigned size, bool is_signed);
struct dtype *float_type(struct compiler *c, unsigned size);
struct dtype *pointer_to(struct compiler *c, struct dtype *target);
struct dtype *array_of(struct compiler *c, struct dtype *element, uint64_t count);
struct dtype *renamed(struct compiler *c, struct dtype *type, const char *name);
uint32_t depth_above(struct compiler *c, const struct dtype *target); /* for a type made from it */

uint32_t size_of(const struct compiler *c, const struct dtype *type);

/* Lays a member out at the end of a struct or union. *end_bits starts at 0. */
void add_member(struct compiler *c, struct dtype *record, uint64_t *end_bits, const char *name,
                struct dtype *type, unsigned bit_size);

/* Looks in anonymous members too, and gives the offset from the start of record. */
bool find_member(struct compiler *c, struct dtype *record, const char *name,
                 struct dtype_member *out);
const char *suggest_member(struct compiler *c, const struct dtype *record, const char *name);

bool same_type(const struct dtype *a, const struct dtype *b);

/* import.c: the types of the target and the kernel. */
struct dtype *import_type(struct compiler *c, const struct type *type);

/* These define a name as the target does, unless it means something already. */
void import_typedef(struct compiler *c, const char *name);
void import_enumerator(struct compiler *c, const char *name);

struct name *define_enumerator(struct compiler *c, const char *name, int64_t value);

/* Whether a name that both have is the target's: some description so far names a process. */
bool prefers_target(struct compiler *c);

/* Makes a new "struct module`tag" or "struct `tag" the kernel's. */
void scope_tagged(struct compiler *c, struct dtype *type);

/* Reads in a struct, union or enum that only the target defines. False if it stays incomplete. */
bool complete_type(struct compiler *c, struct dtype *type);

static inline bool is_integer(const struct dtype *type)
{
	return type->kind == DTYPE_INTEGER;
}

/* The size of an integer, as sizeof and the rules of conversion see it. */
static inline uint32_t nominal_size(const struct dtype *type)
{
	return type->is_elastic ? 4 : type->size;
}

static inline bool is_scalar(const struct dtype *type)
{
	return type->kind == DTYPE_INTEGER || type->kind == DTYPE_POINTER;
}

static inline bool is_record(const struct dtype *type)
{
	return type->kind == DTYPE_STRUCT || type->kind == DTYPE_UNION;
}

/* A struct or union of the script's that has no tag, and no typedef yet. */
static inline bool is_anonymous(const struct dtype *type)
{
	return is_record(type) && !type->imported && !strchr(type->name, ' ');
}

/* A pointer, or what stands for one: an array or a string. */
static inline bool is_address(const struct dtype *type)
{
	return type->kind >= DTYPE_POINTER && type->kind <= DTYPE_ARRAY;
}

/* A string, or a pointer to or array of char. */
static inline bool is_text(const struct dtype *type)
{
	return is_address(type) && is_integer(type->target) && type->target->size == 1 &&
	       type->target->is_signed;
}

static inline bool is_dynamic(const struct dtype *type)
{
	return type->kind >= DTYPE_ASSOCIATIVE;
}

/* Whether the machine holds its address, in place of its value. */
static inline bool is_by_reference(const struct dtype *type)
{
	return type->kind >= DTYPE_STRING || type->size > 8;
}

static inline bool points_to_sized(const struct dtype *type)
{
	return type->target->kind != DTYPE_VOID && type->target->kind != DTYPE_FUNCTION;
}
