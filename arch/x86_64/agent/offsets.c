/* The numbers that the assembly takes from C. The Makefile compiles this to assembly, and collects
 * the definitions in its output as agent/offsets.h. */
#include <linux/futex.h>

#include "agent/local.h"
#include "agent/site.h"
#include "stats/heap/blocks.h"
#include "stats/heap/probe.h"

#define DEFINE(name, value) __asm__ volatile(".ascii \"#define " #name " %c0\"" : : "i"(value))
#define OFFSET(name, type, field) DEFINE(name, offsetof(struct type, field))

void define_offsets(void);

void define_offsets(void)
{
	OFFSET(SAVED_FLAGS, saved, flags);
	OFFSET(SAVED_SLOT, saved, slot);
	OFFSET(SAVED_RETURN, saved, return_address);
	OFFSET(CONFIG_HEADER, agent_config, arena.header);
	OFFSET(CONFIG_COOKIE, agent_config, cookie);
	OFFSET(CONFIG_SLOTS, agent_config, slots);
	OFFSET(CONFIG_SLOTS_END, agent_config, slots_end);
	OFFSET(CONFIG_USE_SLOT_REGISTER, agent_config, use_slot_register);
	OFFSET(CONFIG_MASK, agent_config, arena.mask);
	OFFSET(CONFIG_NS_PER_TICK, agent_config, ns_per_tick);
	OFFSET(CONFIG_FORBIDDEN, agent_config, forbidden_calls);
	OFFSET(CONFIG_FRAMES, agent_config, frames);
	OFFSET(SLOT_SELF, slot, self);
	OFFSET(SLOT_DEFERRED, slot, deferred);
	OFFSET(SLOT_PARKED, slot, parked);
	OFFSET(SLOT_BLOCK, slot, block);
	OFFSET(SLOT_OWN_TID, slot, own_tid);
	OFFSET(SLOT_MODE, slot, mode);
	OFFSET(SLOT_QUICK_COOKIE, slot, quick_cookie);
	OFFSET(SLOT_CLOCK, slot, clock_ticks);
	OFFSET(SLOT_CLOCKED, slot, clocked);
	OFFSET(SLOT_REGION, slot, region);
	OFFSET(SLOT_FRAME_BYTES, slot, frame_bytes);
	OFFSET(SLOT_BIT_FLIP, slot, bit_flip);
	OFFSET(SLOT_IDENTITY, slot, identity);
	OFFSET(SLOT_COOKIE, slot, cookie);
	OFFSET(HEADER_DOORBELL, arena_header, doorbell);
	OFFSET(HEADER_LOST_THREADS, arena_header, lost[LOSS_THREADS]);
	OFFSET(HEADER_OWNER, arena_header, owner);
	OFFSET(HEADER_QUICK_MARGIN, arena_header, quick_margin_ticks);
	OFFSET(BLOCK_ASK_STATE, arena_thread, ask.state);
	OFFSET(BLOCK_SELF, arena_thread, ledger.self_ns);
	OFFSET(BLOCK_DOUBT, arena_thread, ledger.doubt_ticks);
	OFFSET(BLOCK_INNER_TICKS, arena_thread, costs.inner_ticks);
	OFFSET(BLOCK_TIMED_TICKS, arena_thread, costs.timed_ticks);
	OFFSET(BLOCK_UNCOUNTED, arena_thread, uncounted);
	OFFSET(BLOCK_LEAVES, arena_thread, leaves);
	OFFSET(BLOCK_OVERHEAD, arena_thread, ledger.overhead_ticks);
	OFFSET(FRAME_RETURN, frame, return_address);
	OFFSET(FRAME_STARTED, frame, started_ticks);
	OFFSET(FRAME_OVERHEAD, frame, ledger.overhead_ticks);
	OFFSET(FRAME_SELF, frame, ledger.self_ns);
	OFFSET(FRAME_DOUBT, frame, ledger.doubt_ticks);
	OFFSET(FRAME_OUTER, frame, outer_ns);
	OFFSET(FRAME_TAIL, frame, tail_target);
	OFFSET(FRAME_FIGURES, frame, figures);
	OFFSET(FRAME_SITE, frame, site);
	OFFSET(FRAME_RANGE, frame, range);
	OFFSET(FRAME_IDENTITY, frame, tid);
	OFFSET(FRAME_KEY, frame, key);
	OFFSET(SITE_FLAGS, site, flags);
	OFFSET(SITE_FUNCTION, site, function);
	OFFSET(SITE_START, site, start);
	OFFSET(FIGURES_TOTAL, arena_figures, total_ns);
	OFFSET(FIGURES_SELF, arena_figures, self_ns);
	OFFSET(FIGURES_MAX, arena_figures, max_ns);
	OFFSET(FIGURES_INVERTED_MIN, arena_figures, inverted_min_ns);
	OFFSET(FIGURES_OUTER, arena_figures, outer_ns);
	OFFSET(FIGURES_REMOVED, arena_figures, removed_ticks);
	OFFSET(FIGURES_DOUBT, arena_figures, doubt_ticks);
	OFFSET(FIGURES_ROWS, arena_figures, rows);
	OFFSET(SLOT_ANY_FRAMES, slot, any_frames);
	OFFSET(SLOT_LOCKS_INSTANCE, slot, locks.instance);
	OFFSET(SLOT_HEAP_INSTANCE, slot, heap.instance);
	OFFSET(SLOT_HEAP_TABLES, slot, heap.tables);
	OFFSET(SLOT_HEAP_THREAD, slot, heap.thread);
	OFFSET(BLOCK_IDLE_TICKS, arena_thread, costs.idle_ticks);
	OFFSET(SITE_ADDRESS, site, address);
	OFFSET(SITE_INSTANCE, site, consumers[0].instance);
	OFFSET(SITE_CONSUMER_ID, site, consumers[0].wanted.id);
	OFFSET(HEAP_DISTANCE, heap_thread, distance);
	OFFSET(HEAP_CALLS, heap_thread, calls);
	OFFSET(HEAP_CALL_SP, heap_thread, call.sp);
	OFFSET(HEAP_CALL_RETURN, heap_thread, call.return_address);
	OFFSET(HEAP_CALL_FUNCTION, heap_thread, call.function);
	OFFSET(HEAP_CALL_SIZE, heap_thread, call.size);
	OFFSET(HEAP_CALL_PROBE, heap_thread, call.probe);
	OFFSET(HEAP_COARSE_FILTER, heap_tables, coarse_filter);
	OFFSET(HEAP_FINE_FILTER, heap_tables, filter);
	DEFINE(HEAP_COARSE_BITS, HEAP_COARSE_FILTER_BITS);
	DEFINE(HEAP_FINE_BITS, HEAP_FILTER_BITS);
	DEFINE(HEAP_HASH, (int32_t)HEAP_FILTER_FACTOR);
	DEFINE(HEAP_LIKE_FREE, HEAP_FREE);
	DEFINE(HEAP_ACTION_MASK, (1 << HEAP_ACTION_BITS) - 1);
	DEFINE(CONFIG_SIZE, sizeof(struct agent_config));
	DEFINE(FRAME_BITS, __builtin_ctz(sizeof(struct frame)));
	DEFINE(FLAG_HANDLER, SITE_HANDLER);
	DEFINE(FLAG_PYTHON, SITE_PYTHON);
	DEFINE(QUICK_TICKS, QUICK_TICKS_LIMIT);
	DEFINE(STATE_PARKED, ASK_PARKED);
	DEFINE(OWNER_DIED, FUTEX_OWNER_DIED);
}

_Static_assert(FUNCTIONS_PER_LEAF == 256 && BUCKET_ROW_BITS == 5, "see quick.inc");
_Static_assert(!(sizeof(struct frame) & (sizeof(struct frame) - 1)), "see quick.inc");
_Static_assert(HEAP_ALLOCATE == 0 && offsetof(struct heap_call, has_old) ==
                                             offsetof(struct heap_call, probe) + sizeof(uint32_t),
               "see plain.inc");
_Static_assert(SLOT_OVERFLOW == 2, "see hook.S");
_Static_assert(SLOT_AT + sizeof(struct slot) <= SLOT_SIZE, "a slot fits above its stack");
