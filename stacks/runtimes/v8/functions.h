/* The JavaScript functions of one process: their names, files and lines.
 *
 * What was read is kept by address, and is checked against the heap each time that it is used. Once
 * the heap has gone, it is believed. */
#pragma once
#include "base/map.h"
#include "report/report.h"
#include "stacks/runtimes/v8/heap.h"
#include "stacks/runtimes/v8/positions.h"

struct v8_script;

struct v8_function {
	uint64_t shared;                 /* its SharedFunctionInfo */
	uint64_t map, name_or_scope, id; /* fields of that, which tell if it is still there */
	char *name;
	const struct v8_script *script; /* NULL for a builtin */
	int32_t first_character;
};

struct v8_bytecode {
	const struct v8_function *function;
	bool has_positions;
	v8_position_vec positions;
};

/* A zeroed one is empty. What these calls return lasts until it is freed. */
struct v8_functions {
	struct map by_shared, by_bytecode, by_script;
	struct map builtins; /* by closure, for when the heap has gone; the caller fills this in */
	VEC(struct v8_function *) functions;
	VEC(struct v8_script *) scripts;
	address_vec pages; /* of the heap, where functions were found; the latest is last */
	struct map sought; /* the bytecode that they have been searched for */
	size_t bytes;
};

void v8_functions_free(struct v8_functions *functions);

/* The function of a SharedFunctionInfo, or NULL. */
const struct v8_function *v8_function_of(struct v8_functions *functions, struct v8_heap *heap,
                                         uint64_t shared);

/* A BytecodeArray does not point to its function. This takes a SharedFunctionInfo that may be the
 * one, and returns NULL unless that does point to the array. */
const struct v8_bytecode *v8_bytecode_of(struct v8_functions *functions, struct v8_heap *heap,
                                         uint64_t array, uint64_t shared);

/* The same with the function that the array had before, if it has been seen. */
const struct v8_bytecode *v8_bytecode_seen(struct v8_functions *functions, struct v8_heap *heap,
                                           uint64_t array);

/* The last resort, for an array that nothing leads from. It searches the likely pages of the heap
 * for the function that points to it, but only once. */
const struct v8_bytecode *v8_bytecode_search(struct v8_functions *functions, struct v8_heap *heap,
                                             uint64_t array);

/* Appends a BytecodeArray's positions. False if V8 has not made them. */
bool v8_read_positions(struct v8_heap *heap, uint64_t array, v8_position_vec *out);

/* With no position, the frame has the function's first line. It borrows its strings. */
struct report_frame v8_frame(const struct v8_function *function, uint64_t position);
