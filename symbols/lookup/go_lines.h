/* Lines and inlined calls from Go's own table, as its runtime finds them for a panic. */
#pragma once
#include "symbols/source_frame.h"

struct image;

/* The inlined calls and the lines at addr; none if that is not Go code. Thread-safe, and quick. */
source_frames go_frames_at(struct image *img, uint64_t addr);
