/* A glob on the frames of a report's stacks. It is written like a FUNCTION argument, but since a
 * frame has no object, what stands before a colon is its source file, or "kernel". */
#pragma once
#include "report/stack.h"
#include "symbols/lookup/pattern.h"

struct frame_glob {
	const char *text;        /* borrowed */
	struct pattern *pattern; /* NULL if the text can only be a whole name or a plain glob */
	char *file;              /* or NULL for any */
	uint32_t first_line, last_line; /* of "file.c:12" or "file.c:12-20"; otherwise 0 */
};

struct frame_glob frame_glob_parse(const char *text);
void frame_glob_free(struct frame_glob *glob);

/* What a name alone decides. It is slow to find, and the same for every frame of that name. */
struct name_verdict {
	enum name_fit fit;
	bool needs_place; /* the frame must also be in the glob's file */
};

struct name_verdict frame_glob_judge_name(const struct frame_glob *glob, const char *name);
enum name_fit frame_glob_fit(const struct frame_glob *glob, const struct report_frame *frame,
                             struct name_verdict verdict);

/* How far a name is from what the glob may have meant, or NEAR_NOT (base/near.h). */
size_t frame_glob_distance(const struct frame_glob *glob, const char *name);
