/* The samples since the last checkpoint, kept in the arena for the guardian. The daemon appends
 * them as small reports, and the oldest are overwritten. For the daemon's event loop. */
#pragma once
#include "report/kinds/profile.h"

struct arena;
struct host;

/* What has no stack, in periods. */
struct sample_gaps {
	uint64_t lost, in_kernel, unsampled;
};

/* A place in the log. A checkpoint's notes are a copy of the one at its end. */
struct sample_log {
	uint32_t offset; /* in the arena; 0 if there was no room, and then nothing is kept */
	uint64_t size;   /* of all that has been written */
	uint64_t time_ns;
	struct sample_gaps gaps;
};

struct sample_log sample_log_open(struct host *host);

/* Adds the samples that have come since the last call, which may be none, and the gaps in all. */
void sample_log_add(struct sample_log *log, const struct arena *arena, const struct report *report,
                    struct sample_gaps gaps);

/* Whether so much has been written since `saved` that a new checkpoint is needed. */
bool sample_log_is_filling(const struct sample_log *log, const struct sample_log *saved);

/* For the guardian: adds to the report the samples that came after `saved`, and returns the end of
 * the log. If they cannot be read, it adds none and returns `saved`. */
struct sample_log sample_log_replay(const struct sample_log *saved, const struct arena *arena,
                                    struct report *report);
