/* A stack by name, as a report has it.
 *
 * Many stacks have the same frames, so a frame's strings are shared and never change. They are
 * counted, and the last frame that has one frees it. Any thread may share or free a frame. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/dict.h"
#include "base/vec.h"

enum frame_runtime {
	RUNTIME_NONE,
	RUNTIME_PYTHON,
	RUNTIME_JAVA,
	RUNTIME_JS,
	RUNTIME_GO,
	RUNTIME_KERNEL,
};

extern const char *const frame_runtime_names[]; /* as JSON spells them; ends in NULL */

struct report_frame {
	const char *name; /* the function; never NULL */
	const char *file; /* as the compiler or the runtime gave it */
	uint32_t line;
	uint8_t runtime; /* enum frame_runtime */
	bool inlined;    /* its code is part of the next frame's */
};

typedef VEC(struct report_frame) report_frames;

typedef struct {
	/* The frames as the programmer sees them, innermost first. Every format shows these. */
	struct report_frame *items;
	size_t count, capacity;
	/* The machine's frames, which only JSON has. Left empty if `items` say no more. */
	report_frames machine;
} report_stack;

/* ---- Shared strings. Each of these accepts NULL. ---- */

const char *frame_text_make(const char *text);
const char *frame_text_share(const char *shared);
void frame_text_free(const char *shared);

/* The same as frame_text_make, but a pool keeps equal strings once. It starts zeroed, and may be
 * NULL. Use it from one thread at a time. */
const char *frame_text_from_pool(struct dict *pool, const char *text);
void frame_text_free_pool(struct dict *pool);

/* ---- Frames ---- */

/* Makes a frame from one whose strings are plain ones, which it copies. */
struct report_frame report_frame_make(struct report_frame plain);
struct report_frame report_frame_share(const struct report_frame *frame);
void report_frame_free(struct report_frame *frame);
void report_frames_free(report_frames *frames);

/* "file.c:12", without the file's folder; "" if it has no file. The caller frees it. */
char *report_frame_location(const struct report_frame *frame);

/* The same, followed by "(inlined)" if it is. */
char *report_frame_remark(const struct report_frame *frame);

/* Cuts ":12" off the end of such a text, and returns the number; 0 if there is none. */
uint32_t report_location_split(char *location);

/* ---- Stacks ---- */

/* Adds an outer frame, at "file.c:12". Copies both strings; either may be NULL. */
void report_stack_push(report_stack *stack, const char *name, const char *location);

/* Ends the making of a stack that has both lists: frees the room that it does not need. */
void report_stack_finish(report_stack *stack);

/* Whether `items` say more than the machine's frames. If not, they are the machine's frames. */
bool report_stack_has_source(const report_stack *stack);

report_stack report_stack_copy(const report_stack *stack);

/* A copy of the innermost frames, with no lines. Inlined frames do not count towards `depth`. */
report_stack report_stack_top(const report_stack *stack, size_t depth);

/* Removes that many of the frames that are shown, and none of the machine's. */
void report_stack_drop_inner(report_stack *stack, size_t count);

void report_stack_free(report_stack *stack);

/* The order breaks ties, so that equal reports always look the same. */
int report_compare_stacks(const report_stack *a, const report_stack *b);
uint64_t report_stack_hash(const report_stack *stack, uint64_t seed);
