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
	struct entry_copies at_entry;
	struct entry_copies returned; /* what the result points to, if it is an address */
};

/* For timing's handler of slow calls. */
void slow_values_capture(struct slow_values *values, struct tracee *tracee,
                         const struct timing_slow_call *call);

/* Fills in out's args and retval, for the function at addr in img. */
void slow_values_describe(const struct slow_values *values, struct image *img, uint64_t addr,
                          struct report_slow_call *out);
