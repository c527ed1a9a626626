/* Debug information for a live view. Its first reading can take seconds, so a thread of its own
 * does that, and until then the answer is "not yet". The daemon's event loop makes these calls. */
#pragma once
#include <stdbool.h>

struct image;
struct watch_sources;

struct watch_sources *watch_sources_create(void);
void watch_sources_destroy(struct watch_sources *sources); /* accepts NULL */

/* Whether the calls of symbols/dwarf/debug_info.h are quick on this image. If not, starts to read
 * it in the background. */
bool watch_sources_ready(struct watch_sources *sources, struct image *image);
