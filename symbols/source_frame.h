/* What the source has at an address of code: the functions that were inlined there, innermost
 * first, and then the function that the code belongs to. The strings are borrowed from the image.
 */
#pragma once
#include "base/vec.h"

enum {
	SOURCE_FRAMES_MOST = 256 /* damaged tables could make the chain endless */
};

struct source_frame {
	const char *name; /* NULL for the last frame, whose name is the symbol's */
	const char *file; /* NULL, and the line 0, if the compiler did not say */
	unsigned line;
};

typedef VEC(struct source_frame) source_frames; /* empty if nothing is known; use vec_free */
