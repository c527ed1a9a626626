/* Checkpoints: how a trace's figures outlast a daemon that is killed.
 *
 * The daemon posts them to a socket pair that its guardian holds too, and takes the older one back
 * each time. So the newest whole checkpoint always waits in the kernel, at no cost to the guardian,
 * which reads it only once the daemon is dead. Each carries the descriptor of the arena. */
#pragma once
#include "agent/arena.h"
#include "base/buffer.h"
#include "report/report.h"

struct checkpoints;
struct error;

enum {
	CHECKPOINT_NAME_SIZE = 24,
	CHECKPOINT_ENDS = 2,
};

/* One service's share of a checkpoint. */
struct checkpoint_part {
	char service[CHECKPOINT_NAME_SIZE];
	struct buffer notes;
};

struct checkpoint {
	struct report report;
	VEC(struct checkpoint_part) parts;
	uint64_t taken_ns;
	struct arena arena;
};

/* For the guardian. NULL on failure, which checkpoints_close accepts. */
struct checkpoints *checkpoints_open(struct error *err);
void checkpoints_close(struct checkpoints *box);

/* For a daemon that is no fork of the guardian: the descriptors to send it, borrowed, and the same
 * box on its side, which takes them over. */
const int *checkpoints_ends(const struct checkpoints *box);
struct checkpoints *checkpoints_adopt(const int ends[CHECKPOINT_ENDS]);

/* For the daemon, which sets only the mask in the checkpoint's arena. If this fails, the previous
 * checkpoint stays. */
void checkpoints_post(struct checkpoints *box, const struct checkpoint *checkpoint, int arena_fd);

/* For the guardian. The checkpoint's arena is a private mapping, or NULL if it cannot be mapped.
 * Returns false if none was posted. */
bool checkpoints_receive(struct checkpoints *box, struct checkpoint *checkpoint);

void checkpoint_free(struct checkpoint *checkpoint);
