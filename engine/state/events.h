/* The queue of events and warnings for the rest of the daemon. Any thread may post to it. */
#pragma once
#include "engine/engine.h"

struct events {
	VEC(struct engine_event) queue; /* under the engine's lock */
	int fd;
};

void engine_post(struct engine *engine, enum engine_event_kind kind, pid_t pid, int status);
void engine_post_to(struct engine *engine, uint64_t views, enum engine_event_kind kind, pid_t pid);
void engine_warn_views(struct engine *engine, uint64_t views, const char *text);
void engine_warn(struct engine *engine, pid_t pid, const char *format, ...)
        __attribute__((format(printf, 3, 4)));
