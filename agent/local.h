/* What the agent keeps in a target outside the arena, where a stray write to the shared memory
 * cannot reach it. Freestanding. One reservation holds, in this order:
 *
 *   private, writable   a stack and a slot for each thread, frames, known tail-call targets
 *   read and execute    the agent with its config, the journal, sites and constants
 *   shared              the arena
 *
 * The word before the arena holds the agent's address, so that a later sonde can find the rest. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "agent/arena.h"
#include "agent/hook.h"
#include "agent/registers.h"
#include "base/macros.h"

/* Names the layout of agent_config and journal_record, which a later release must still read. */
#define AGENT_MAGIC UINT64_C(0x313065646e6f73) /* "sonde01" */

enum slot_mode {
	SLOT_ACTIVE,
	SLOT_MUTED,    /* a vfork child that is not followed */
	SLOT_OVERFLOW, /* shared by the threads past the limit */
};

/* Why a thread has parked itself, as bits. */
enum parked_for {
	PARKED_FOR_LIBRARIES = 1 << 0,
	PARKED_FOR_RESOLVER = 1 << 1,
	PARKED_FOR_TAIL = 1 << 2,
};

struct parked_question {
	uint64_t reasons;
	uint64_t ticks;
	uint64_t site; /* its address in the code */
	uint64_t tail_target;
	uint64_t resolver, resolved; /* the first is a link-time address */
};

/* A thread's state, which its GS base points at. */
struct slot {
	uint64_t cookie, self;
	uint64_t deferred; /* signals that the daemon blocked, to unblock on leaving the hook */
	uint64_t parked;   /* 1: wait on leaving the hook, until the daemon takes the thread out */
	struct arena_thread *block;
	int32_t own_tid; /* in its pid namespace */
	uint32_t mode;
	int32_t pid, tid;
	uint64_t quick_cookie;         /* the cookie again, if the quick ways may be taken */
	uint64_t identity;             /* the last word of a frame that this thread opens */
	uint64_t clock_ticks, clocked; /* what the quick way had read, if it gave up after that */
	uint32_t region;               /* the quick ways' own */
	uint32_t frame_bytes;          /* the config's frame_mask, for an offset in bytes */
	uint32_t bit_flip;             /* see machine_bit_flip */
	struct parked_question question;
};

enum {
	SLOT_AT = SLOT_SIZE - 192, /* in the thread's SLOT_SIZE bytes; its stack is below */
	CHAIN_LIMIT = 4095, /* traced functions that tail-call each other before one returns */
	CHAIN_SHIFT = 48,   /* a frame's key is its stack pointer, and its place in the chain */
	TARGET_SLOTS = 1 << 15,
	TARGET_PROBES = 32,
	TARGET_FOLLOWED = 1, /* in a known target's low bit */
};

#define GOROUTINE_KEY (UINT64_C(1) << 63)

/* A call in flight. A place in the table keeps its key after the call, for the next one there. */
struct frame {
	uint64_t key;
	uint64_t return_address; /* 0 once it has returned */
	uint64_t started_ticks;
	struct ledger ledger;
	uint64_t outer_ns;    /* what the function's outer_ns was at the entry */
	uint32_t tail_target; /* in the first frame: tail_mark of the last tail jump, or 0 */
	uint32_t figures;     /* where they are in the arena, if the quick way may end the call */
	uint32_t site;        /* the entry, as an offset from the agent */
	uint32_t range;       /* in the first frame: the low half of the last entry's range start */
	int32_t tid;
	uint16_t chain;      /* in the first frame: how many follow */
	uint16_t generation; /* of the process, since a forked child inherits its parent's frames */
	uint32_t strings;    /* where its entry's strings are in the arena, or 0 */
	uint32_t unused[11];
};

enum {
	FRAMES_PER_PAGE = PAGE_BYTES / sizeof(struct frame)
};

/* One change to the target, written down before it is made. */
enum record_kind {
	RECORD_FREE,
	RECORD_PATCH,      /* for an int3, `value` is where to go on */
	RECORD_POOL,       /* a mapping of `value` bytes */
	RECORD_SEMAPHORE,  /* a 16-bit counter that was raised by one */
	RECORD_MAYBE_POOL, /* one that is being mapped or unmapped */
};

struct journal_record {
	uint64_t addr, value;
	uint8_t kind, size;
	uint8_t rank; /* patches go in by rising rank, so that the code works after each one */
	uint8_t original[5], patched[5];
};

struct kernel_sigaction {
	uint64_t handler, flags, restorer, mask;
};

struct agent_config {
	uint64_t magic;
	struct arena arena;
	uint64_t cookie;
	uint64_t slots, slots_end; /* the first slot, and past the last that was ever used */
	uint32_t use_gs, use_tsc;
	uint64_t ns_per_tick;     /* with 32 bits of fraction */
	struct probe_costs costs; /* as calibrated */
	struct frame *frames;
	uint64_t frame_mask;
	uint64_t generation;
	uint64_t *frame_pages;             /* a bit for each page of frames that was ever used */
	struct saved_arguments *arguments; /* one for each frame */
	uint64_t *targets;
	const void *constants[CONSUMER_KINDS];

	uint64_t start, size; /* of the whole reservation */
	const struct journal_record *journal;
	uint64_t journal_count;
	uint64_t on_trap;                 /* our SIGTRAP handler */
	struct kernel_sigaction own_trap; /* the target's, while ours stands in for it */
	uint64_t clock_lead_ns;           /* how far its time namespace is ahead of the daemon's */

	uint32_t forbidden_calls;  /* FORBIDS_ bits: what a seccomp filter keeps the probes from */
	uint32_t harmless_filters; /* a thread with no more filters than this may be cleaned up */
};
