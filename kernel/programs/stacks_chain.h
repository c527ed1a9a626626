/* Copies the list of frames that the current thread's runtime keeps on its heap. The pieces are
 * added to a record's extra bytes, so a library gives those room for CHAIN_PIECES_MAX. */
#pragma once
#include "kernel/programs/stacks_work.h"
#include "stacks/chain_copy.h"
#include "stats/frame_chain.h"

KERNEL_MAP(stacks_chains, HASH, uint32_t, struct frame_chain, 1, BPF_F_NO_PREALLOC); /* by tid */

struct stacks_chain_walk {
	struct stacks_work *work;
	uint64_t previous;
};

/* work->at is the address of the piece. */
static __always_inline void stacks_copy_piece(struct stacks_work *work)
{
	uint64_t index = work->record.extra_size / sizeof(uint64_t);

	OPAQUE(index);
	if (sizeof(work->extra) < sizeof(struct chain_piece) ||
	    index > (sizeof(work->extra) - sizeof(struct chain_piece)) / sizeof(uint64_t))
		return;
	struct chain_piece *piece = (struct chain_piece *)&work->extra[index];

	piece->addr = work->at;
	if (!bpf_probe_read_user(piece->bytes, sizeof(piece->bytes), (const void *)work->at))
		work->record.extra_size += sizeof(*piece);
}

static long stacks_copy_frame(uint32_t depth, struct stacks_chain_walk *walk)
{
	if (!walk->work->at)
		return 1;
	stacks_copy_piece(walk->work);
	walk->work->at = stacks_read(walk->work->at + walk->previous);
	return 0;
}

static __always_inline void stacks_copy_chain(struct stacks_work *work, uint32_t tid)
{
	const struct frame_chain *chain = bpf_map_lookup_elem(&stacks_chains, &tid);

	if (!chain || stacks_read(chain->proof_addr) != chain->proof)
		return;
	work->at = chain->head;
	stacks_copy_piece(work);
	work->at = stacks_read(work->at);
	if (work->at && chain->is_indirect) {
		work->at += chain->indirect;
		stacks_copy_piece(work);
		work->at = stacks_read(work->at);
	}
	bpf_loop(CHAIN_PIECES_MAX, stacks_copy_frame,
	         &(struct stacks_chain_walk){work, chain->previous}, 0);
}
