/* Keeps a launched command's output off the screen. The command writes to a terminal of its own. A
 * small process, the relay, empties that terminal into memory, so the command never waits for the
 * viewer. Once the viewer is done, or dead, the relay prints what it kept and passes on the rest.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>

struct buffer;
struct capture;
struct error;

/* Fills `streams` for launch_prepare: /dev/null for input and the capture for output, wherever our
 * own stream is a terminal, and otherwise -1. The caller closes those. NULL on failure. */
struct capture *capture_start(int streams[3], struct error *err);

/* Appends up to `limit` of the latest bytes, without escape sequences and overwritten lines. */
void capture_read(const struct capture *capture, size_t limit, struct buffer *out);

/* Returns once all the output so far is on our standard output. Both accept NULL. */
void capture_release(struct capture *capture);
void capture_free(struct capture *capture); /* releases first */

/* Appends the bytes without escape sequences and overwritten lines, as capture_read does. */
void capture_clean(const char *bytes, size_t size, struct buffer *out);
