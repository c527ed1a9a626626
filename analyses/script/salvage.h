/* Ending a script whose daemon was killed. The guardian takes the aggregations from the last
 * checkpoint, and the variables and whatever the targets have recorded since from the arena. Then
 * it fires END and prints as the daemon would have. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct buffer;
struct report;
struct salvage;
struct session;

/* Changes whenever the daemon takes anything out of the arena, which calls for a new checkpoint. */
uint64_t session_drain_count(const struct session *session);

void session_save(struct session *session, struct buffer *notes);

/* The service's `salvage`. It prints to the sink of the command's plan. */
bool session_salvage(const struct salvage *from, struct report *report);
