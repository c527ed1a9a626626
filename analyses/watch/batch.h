/* Some samples of the Overview on the wire. A batch lists each frame once, since a report's JSON
 * would cost too much to write and read every second. */
#pragma once
#include <jansson.h>

#include "base/dict.h"
#include "report/kinds/profile.h"
#include "stacks/table.h"

/* It starts zeroed. */
struct batch_writer {
	json_t *frames, *samples;
	struct map places; /* the indexes of each one's frames, as a JSON array */
};

/* Names the places, and adds them as the stack of the sample, whose own is ignored. Without
 * `lines`, it reads no debug information. */
void batch_add(struct batch_writer *writer, const struct report_sample *sample,
               const stack_places *places, bool lines);

/* Frees the writer, and returns the batch; NULL if it has no samples. */
json_t *batch_finish(struct batch_writer *writer);

/* What a reader keeps from one batch to the next. It starts zeroed. */
struct batch_reader {
	struct dict texts;    /* a pool of the frames' strings */
	struct dict patterns; /* by function */
};

/* Appends the samples of an untrusted batch. */
void batch_read(struct batch_reader *reader, const json_t *batch, report_samples *out);

/* A FUNCTION argument for a frame's function, which the caller frees. NULL if it cannot be timed.
 */
char *batch_pattern(const struct batch_reader *reader, const struct report_frame *frame);

void batch_reader_free(struct batch_reader *reader);
