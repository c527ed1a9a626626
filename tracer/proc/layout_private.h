/* The inside of a layout, for the files that make one. */
#pragma once
#include <stdatomic.h>

#include "base/vec.h"
#include "tracer/proc/layout.h"

struct layout {
	atomic_uint references;
	VEC(struct layout_object) objects;
	VEC(struct loose_code) loose_code;
};

/* From the object's start and its image. */
void layout_set_bias_and_end(struct layout_object *object);
