/* The arguments and the result of a slow call, which are copied while its thread waits. */
#pragma once
#include "agent/entry_strings.h"
#include "engine/analysis.h"
#include "report/kinds/time.h"
#include "symbols/dwarf/value.h"

struct report_slow_call;
struct timing_slow_call;

struct slow_values {
	struct saved_arguments arguments;
	struct registers at_return;
	uint64_t float_result;
	bool has_arguments, has_result;
	struct entry_strings at_entry;
	struct memory_piece returned; /* what the result points to, if it is an address */
};

/* The pointer_words of struct slow_call_rule for the function at addr in img. It reads debug
 * information, which is slow. */
uint64_t slow_values_pointer_words(struct image *img, uint64_t addr);

/* For timing's handler of slow calls. */
void slow_values_capture(struct slow_values *values, struct tracee *tracee,
                         const struct timing_slow_call *call);

/* Fills in out's args and retval, for the function at addr in img. */
void slow_values_describe(const struct slow_values *values, struct image *img, uint64_t addr,
                          struct report_slow_call *out);
