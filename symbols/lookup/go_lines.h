/* Lines and inlined calls from Go's own table, as its runtime finds them for a panic. */
#pragma once
#include <stdint.h>

#include "symbols/source_frame.h"

struct image;

/* The inlined calls and the lines at addr; none if that is not Go code. Thread-safe, and quick. */
source_frames go_frames_at(struct image *img, uint64_t addr);

/* What stays the same throughout a run of code. */
enum go_run_kind {
	GO_RUN_OF_CALL, /* the innermost inlined call */
	GO_RUN_OF_FILE,
	GO_RUN_OF_LINE, /* the line, and both of those */
};

struct go_run {
	uint64_t end; /* past addr; UINT64_MAX if the table says no more of the function */
	struct source_frame at; /* with no name; it is not filled in for GO_RUN_OF_CALL */
	const char *callee;     /* of the innermost inlined call, or NULL; not for GO_RUN_OF_FILE */
	uint32_t call;          /* its number in the function */
	uint64_t site;          /* an instruction of its caller, which has the call's line */
};

struct go_run go_run_at(struct image *img, uint64_t addr, enum go_run_kind kind);
