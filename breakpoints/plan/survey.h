/* What probing would do to an image's functions, worked out from the file alone. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"
#include "breakpoints/plan/verdict.h"

struct code;
struct edge_probe;
struct image;
struct survey;

/* Retains the image. Use a survey from one thread at a time. */
struct survey *survey_open(struct image *img);
void survey_close(struct survey *survey);

/* Judges for a process that is already under way. Call it before any question. */
void survey_as_running(struct survey *survey);

/* How the function at addr would be timed, counting the parts and functions that it jumps to. */
struct verdict survey_function(struct survey *survey, uint64_t addr);

/* The same for all the implementations that the ifunc resolver at addr chooses among, taken
 * together. The port supplies it. */
struct verdict survey_ifunc(struct survey *survey, struct image *img, uint64_t addr);

void survey_ifunc_candidates(struct image *img, uint64_t addr, address_vec *out); /* likewise */

/* How the probes of a region would be planted. The engine is PROBE_NONE if any would not. */
struct verdict survey_edges(struct survey *survey, const struct edge_probe *probes, size_t count);

struct code *survey_code(struct survey *survey); /* borrowed */

/* A function that another one calls or tail-calls, by address or through a GOT slot. */
struct callee {
	uint64_t addr;      /* in this image, or 0 */
	uint64_t slot;      /* else the slot that holds its address at run time */
	const char *symbol; /* and the name that the slot is bound to (borrowed), or NULL */
};

typedef VEC(struct callee) callee_vec;

/* Appends each callee of the function at addr once. Calls through pointers are left out. */
void survey_callees(struct survey *survey, uint64_t addr, callee_vec *out);

/* The raw name of the function that the instruction at addr calls or jumps to, or NULL. */
const char *survey_callee_name(struct survey *survey, uint64_t addr);

/* An instruction, for probes by offset. */
struct survey_instruction {
	uint64_t addr;
	bool can_probe;
};

typedef VEC(struct survey_instruction) survey_instruction_vec;

void survey_instructions(struct survey *survey, uint64_t addr, survey_instruction_vec *out);
