/* The inside of a pattern, shared by matching and by explaining a miss. Private to symbols/. */
#pragma once
#include "symbols/lookup/pattern.h"

struct pattern {
	char *text;
	char *object;      /* or NULL for all */
	char *object_path; /* where an object that was given as a path really is; or NULL */
	const char *function;
	char *required_text; /* letters that the raw form of any matching name must hold */
	bool is_glob, is_address;
	uint64_t addr;
};
