/* The arguments and the result of a slow call. They are copied while its thread waits, before
 * anyone has read the function's DWARF, so whatever might be a string is copied too. */
#pragma once
#include "base/vec.h"
#include "daemon/analysis.h"
#include "symbols/value.h"

struct report_slow_call;
struct timing_slow_call;

struct memory_piece {
	uint64_t addr;
	size_t size;
	uint8_t bytes[VALUE_STRING_MAX + 1];
};

struct slow_values {
	struct saved_arguments arguments;
	struct registers at_return;
	uint64_t float_result;
	bool has_arguments, has_result;
	VEC(struct memory_piece) memory;
};

/* For timing's handler of slow calls. */
void slow_values_capture(struct slow_values *values, struct tracee *tracee,
                         const struct timing_slow_call *call);
void slow_values_free(struct slow_values *values);

/* Fills in out's args and retval, for the function at addr in img. */
void slow_values_describe(const struct slow_values *values, struct image *img, uint64_t addr,
                          struct report_slow_call *out);
