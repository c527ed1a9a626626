/* The arguments and the result of a slow call, which are copied while its thread waits. */
#pragma once
#include "agent/entry_copies.h"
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
	bool has_only_words; /* see slow_values_describe_words */
	struct entry_copies at_entry;
	struct entry_copies returned; /* what the result points to, if it is an address */
};

/* For timing's handler of slow calls. */
void slow_values_capture(struct slow_values *values, struct tracee *tracee,
                         const struct timing_slow_call *call);

/* Like the next, from only the integer arguments, which may be NULL, and the integer result. With
 * no image, they have no types. */
void slow_values_describe_words(const uint64_t *arguments, uint64_t result, struct image *img,
                                uint64_t addr, struct report_slow_call *out);

/* Fills in out's args and retval, for the function at addr in img. */
void slow_values_describe(const struct slow_values *values, struct image *img, uint64_t addr,
                          struct report_slow_call *out);
