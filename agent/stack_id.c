#include "agent/stack_id.h"

#include "agent/private.h"
#include "base/abi.h"

/* The bounds are in shared memory, which the target can overwrite. A seal shows that this thread
 * wrote them. */
static uint64_t seal_of(const struct hit *hit, uint64_t start, uint64_t end)
{
	return (start ^ end << 17 ^ (uint64_t)hit->tid) * UINT64_C(0x9e3779b97f4a7c15);
}

/* Whether the word at addr can be read. The stack is known to be readable up to *end, and each page
 * past that is tried once. */
static bool reach(const struct hit *hit, uint64_t addr, uint64_t *end)
{
	char byte;

	for (; addr + sizeof(uint64_t) > *end; *end += MIN_PAGE_BYTES)
		if (!agent_read_doubtful(hit, &byte, *end, 1))
			return false;
	return true;
}

/* Follows the tree as far as it matches the stack. True if that is to the end of a known stack. */
static bool walk(const struct hit *hit, struct stack_nodes *nodes, uint64_t sp, uint32_t *id,
                 uint64_t *end)
{
	for (unsigned depth = 0; depth < STACK_TREE_STEPS; depth++) {
		const struct stack_node *node = shared_entry(nodes->table, *id);
		uint32_t next = 0, tried = 0, slot;

		for (; !next && tried < STACK_NODE_SLOTS && (slot = LOAD(node->slots[tried]));
		     tried++) {
			uint64_t addr = sp + slot - 1;

			if (slot <= STACK_TREE_REACH && reach(hit, addr, end))
				next = shared_table_find(shared_table_of(nodes->table),
				                         *(const uint64_t *)addr, *id);
		}
		/* With every slot in use, this frame's size varies too much to see past it. */
		if (!next)
			return !tried || tried == STACK_NODE_SLOTS;
		*id = next;
	}
	return true;
}

static uint64_t read_word(const void *unused, uint64_t addr)
{
	(void)unused;
	return agent_load(addr).word;
}

static uint32_t find_leaf(struct stack_nodes *nodes, const struct stack_bounds *bounds, uint32_t id)
{
	uint64_t hash = frame_chain_hash(bounds->chain, read_word, NULL);

	return hash ? shared_table_find(shared_table_of(nodes->table), stack_leaf_wide(hash), id)
	            : 0;
}

uint32_t agent_stack_id(const struct hit *hit, struct stack_nodes *nodes,
                        struct stack_bounds *bounds, uint64_t sp, uint64_t origin)
{
	uint64_t start = bounds->start, end = bounds->end;
	uint64_t program = agent_config.cookie ^ agent_config.layout_hash;
	uint32_t id = shared_table_find(shared_table_of(nodes->table), stack_root_wide(origin),
	                                stack_root_narrow(program));

	if (bounds->seal != seal_of(hit, start, end) || sp < start || sp >= end) {
		start = ALIGN_DOWN(sp, MIN_PAGE_BYTES);
		end = start + MIN_PAGE_BYTES;
	}
	bool is_whole = id && walk(hit, nodes, sp, &id, &end);

	bounds->start = start;
	bounds->end = end;
	bounds->seal = seal_of(hit, start, end);
	if (is_whole && unlikely(shared_entry(nodes->table, id)->varies)) {
		uint32_t leaf = find_leaf(nodes, bounds, id);

		is_whole = leaf;
		id = leaf ?: id;
	}
	if (likely(is_whole) || nodes->is_full)
		return id;
	return (uint32_t)agent_ask(hit, ASK_STACK, (const uint64_t[4]){sp, origin, program});
}
