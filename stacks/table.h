/* Interns stacks and names their frames. Every stack in a report gets its names here.
 *
 * A frame is known by its file and its address in that file. So the same code has the same id in
 * every process, and an address that dlclose has passed on to another library gets a new one.
 *
 * These calls may read symbols, so never make them while a target is stopped. Use a table from one
 * thread at a time. But places never move, so one thread may name those that it has taken from the
 * table while another interns. */
#pragma once
#include <pthread.h>

#include "base/dict.h"
#include "report/report.h"
#include "stacks/stacks.h"

struct buffer;
struct stack_table;

enum stack_detail {
	STACK_BY_ADDRESS,   /* frames keep their lines */
	STACK_BY_INNERMOST, /* only the innermost frame keeps its line */
	STACK_BY_FUNCTION,  /* all the addresses in a function are one frame, with no line */
};

struct stack_table *stack_table_create(enum stack_detail detail, size_t bytes_max);
void stack_table_free(struct stack_table *table); /* accepts NULL */

/* Equal stacks get the same id, from 1 up. A new stack gets 0 once the table is full. */
uint32_t stack_intern(struct stack_table *table, const struct stack *stack);

/* The same with another detail than the table's. */
uint32_t stack_intern_as(struct stack_table *table, const struct stack *stack,
                         enum stack_detail detail);

uint32_t stack_find(struct stack_table *table, const struct stack *stack); /* 0 if it is new */
size_t stack_table_bytes(const struct stack_table *table);

/* The frames of an id by name, which the caller frees; none for 0. `lines` adds their files, lines
 * and inlined frames, which is slow at first: see symbols/dwarf/debug_info.h. The names of kernel
 * frames end in "_[k]", as flame graph tools expect. */
report_stack stack_frames(struct stack_table *table, uint32_t id, bool lines);

/* The same for a stack's user frames, without a table: for those who keep only a few stacks. */
report_stack stack_name(const struct stack *stack, bool lines);

/* The same with lines, as if the innermost frame were at that address and had that name. What
 * that function has inlined there is left out. */
report_stack stack_name_from(const struct stack *stack, const char *name, struct image *image,
                             uint64_t addr);

/* A table keeps its frames' files open, so that it can name them late. This names the frames in
 * the files that no layout has any more, and closes those files. */
void stack_table_trim(struct stack_table *table);

/* The same for a table that another thread interns into under `lock`, which the caller holds. It is
 * released while frames are named. */
void stack_table_trim_shared(struct stack_table *table, pthread_mutex_t *lock);

/* When the program was built that has a named frame in that source file; 0 if that is not known. */
uint64_t stack_table_built_unix_ns(const struct stack_table *table, const char *file);

/* One frame, which all the stacks of a table share. It lasts as long as the table. */
struct stack_place {
	struct image *image; /* NULL for JIT code, a runtime and the kernel, and once trimmed */
	uint64_t addr;       /* in the image, if it had one */
	pid_t jit_pid;       /* the process whose perf map may yet name it, or 0 */
	uint64_t perf_map_mark;
	struct stack_table *table; /* or NULL */
	bool is_kernel;
	bool is_function;        /* it stands for a whole function, and so has no line */
	bool is_runtime;         /* it is a language's frame, and none of the machine's */
	bool is_hidden;          /* it is the machine's frame, and a runtime's stand in its place */
	const char *name;        /* a shared string; NULL until it is first wanted */
	const char *source_name; /* likewise, if the source has another name than the symbol */
	report_frames source;    /* all but the last are inlined */
};

size_t stack_depth(const struct stack_table *table, uint32_t id);
struct stack_place *stack_place(const struct stack_table *table, uint32_t id, size_t index);

typedef VEC(struct stack_place *) stack_places;

void stack_copy_places(const struct stack_table *table, uint32_t id, stack_places *out);
report_stack stack_name_places(struct stack_place *const *places, size_t count, bool lines);

const char *stack_place_name(struct stack_place *place); /* borrowed from the place */

/* A key under which to merge named stacks. It is the same for those with the same functions and
 * the same lines in the innermost one, with what it has inlined. Its bytes are kept in `text`,
 * which it overwrites. */
struct dict_key stack_names_key(const report_stack *stack, uint64_t tag, struct buffer *text);
