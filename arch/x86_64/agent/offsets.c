/* Checks the offsets that the assembly uses against the C structures. */
#include "agent/local.h"
#include "agent/site.h"

#define SAME_OFFSET(type, field, offset)                                                           \
	_Static_assert(offsetof(struct type, field) == (offset), "see arch_hook.h")
SAME_OFFSET(saved, flags, SAVED_FLAGS);
SAME_OFFSET(saved, slot, SAVED_SLOT);
SAME_OFFSET(saved, return_address, SAVED_RETURN);
SAME_OFFSET(agent_config, arena.header, CONFIG_HEADER);
SAME_OFFSET(agent_config, cookie, CONFIG_COOKIE);
SAME_OFFSET(agent_config, slots, CONFIG_SLOTS);
SAME_OFFSET(agent_config, slots_end, CONFIG_SLOTS_END);
SAME_OFFSET(agent_config, use_slot_register, CONFIG_USE_SLOT_REGISTER);
SAME_OFFSET(slot, self, SLOT_SELF);
SAME_OFFSET(slot, deferred, SLOT_DEFERRED);
SAME_OFFSET(slot, parked, SLOT_PARKED);
SAME_OFFSET(slot, block, SLOT_BLOCK);
SAME_OFFSET(slot, own_tid, SLOT_OWN_TID);
SAME_OFFSET(slot, mode, SLOT_MODE);
SAME_OFFSET(arena_header, doorbell, HEADER_DOORBELL);
SAME_OFFSET(arena_header, lost[LOSS_THREADS], HEADER_LOST_THREADS);
SAME_OFFSET(arena_thread, ask.state, BLOCK_ASK_STATE);
SAME_OFFSET(agent_config, arena.mask, CONFIG_MASK);
SAME_OFFSET(agent_config, ns_per_tick, CONFIG_NS_PER_TICK);
SAME_OFFSET(agent_config, forbidden_calls, CONFIG_FORBIDDEN);
SAME_OFFSET(agent_config, frames, CONFIG_FRAMES);
SAME_OFFSET(agent_config, frame_mask, CONFIG_FRAME_MASK);
SAME_OFFSET(slot, quick_cookie, SLOT_QUICK_COOKIE);
SAME_OFFSET(slot, clock_ticks, SLOT_CLOCK);
SAME_OFFSET(slot, clocked, SLOT_CLOCKED);
SAME_OFFSET(slot, region, SLOT_REGION);
SAME_OFFSET(slot, frame_bytes, SLOT_FRAME_BYTES);
SAME_OFFSET(slot, bit_flip, SLOT_BIT_FLIP);
SAME_OFFSET(slot, identity, SLOT_IDENTITY);
SAME_OFFSET(frame, return_address, FRAME_RETURN);
SAME_OFFSET(frame, started_ticks, FRAME_STARTED);
SAME_OFFSET(frame, ledger.overhead_ticks, FRAME_OVERHEAD);
SAME_OFFSET(frame, ledger.self_ns, FRAME_SELF);
SAME_OFFSET(frame, ledger.doubt_ticks, FRAME_DOUBT);
SAME_OFFSET(frame, outer_ns, FRAME_OUTER);
SAME_OFFSET(frame, tail_target, FRAME_TAIL);
SAME_OFFSET(frame, figures, FRAME_FIGURES);
SAME_OFFSET(frame, site, FRAME_SITE);
SAME_OFFSET(frame, range, FRAME_RANGE);
SAME_OFFSET(frame, tid, FRAME_IDENTITY);
SAME_OFFSET(site, flags, SITE_FLAGS);
SAME_OFFSET(site, function, SITE_FUNCTION);
SAME_OFFSET(site, start, SITE_START);
SAME_OFFSET(arena_figures, total_ns, FIGURES_TOTAL);
SAME_OFFSET(arena_figures, self_ns, FIGURES_SELF);
SAME_OFFSET(arena_figures, max_ns, FIGURES_MAX);
SAME_OFFSET(arena_figures, inverted_min_ns, FIGURES_INVERTED_MIN);
SAME_OFFSET(arena_figures, outer_ns, FIGURES_OUTER);
SAME_OFFSET(arena_figures, removed_ticks, FIGURES_REMOVED);
SAME_OFFSET(arena_figures, doubt_ticks, FIGURES_DOUBT);
SAME_OFFSET(arena_figures, rows, FIGURES_ROWS);
SAME_OFFSET(arena_thread, ledger.self_ns, BLOCK_SELF);
SAME_OFFSET(arena_thread, ledger.doubt_ticks, BLOCK_DOUBT);
SAME_OFFSET(arena_thread, costs.inner_ticks, BLOCK_INNER_TICKS);
SAME_OFFSET(arena_thread, costs.timed_ticks, BLOCK_TIMED_TICKS);
SAME_OFFSET(arena_thread, uncounted, BLOCK_UNCOUNTED);
SAME_OFFSET(arena_thread, leaves, BLOCK_LEAVES);
_Static_assert(FUNCTIONS_PER_LEAF == 256 && BUCKET_ROW_BITS == 5, "see quick.inc");
_Static_assert(ASK_PARKED == STATE_PARKED && SLOT_OVERFLOW == 2, "see hook.S");
_Static_assert(SITE_HANDLER == FLAG_HANDLER, "see hook.S");
_Static_assert(sizeof(struct agent_config) <= CONFIG_SIZE, "see arch_hook.h");
_Static_assert(SLOT_AT + sizeof(struct slot) <= SLOT_SIZE, "a slot fits above its stack");
_Static_assert(sizeof(struct frame) == 1 << FRAME_BITS, "see quick.inc");
