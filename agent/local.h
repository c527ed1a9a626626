/* What the agent keeps in a target outside the arena, where a stray write to the shared memory
 * cannot reach it. Freestanding. One reservation holds, in this order:
 *
 *   private, writable   a stack and a slot for each thread, frames, known tail-call targets
 *   read and execute    the agent with its config, the journal, sites and constants
 *   shared              the arena
 *
 * The word before the arena holds the agent's address, so that a later sonde can find the rest. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "agent/arena.h"
#include "agent/hook.h"
#include "agent/registers.h"
#include "agent/system_calls.h"
#include "agent/tail_targets.h"
#include "base/abi.h"
#include "base/macros.h"

/* Names the layout of the journal and of the start of agent_config. A sonde that finds another
 * magic in a target leaves that agent and its probes alone. */
#define AGENT_MAGIC UINT64_C(0x323065646e6f73) /* "sonde02" */

enum slot_mode {
	SLOT_ACTIVE,
	SLOT_MUTED,    /* a vfork child that is not followed */
	SLOT_OVERFLOW, /* shared by the threads past the limit */
};

/* A thread parks when it must wait for the daemon to change probes. These bits say why. */
enum parked_for {
	PARKED_FOR_LIBRARIES = 1 << 0,
	PARKED_FOR_RESOLVER = 1 << 1,
	PARKED_FOR_TAIL = 1 << 2,
};

struct parked_question {
	uint64_t reasons; /* PARKED_FOR_ bits */
	uint64_t ticks;   /* when it parked */
	uint64_t site;    /* the probed instruction's address */
	uint64_t tail_target;
	uint64_t resolver, resolved; /* the first is a link-time address */
};

/* Adds what a probe of the engine's asks. Its id is 0 on the loader, and otherwise the address of
 * the ifunc resolver that is returning. */
static inline void parked_question_add(struct parked_question *question, uint32_t id,
                                       const struct registers *regs)
{
	question->reasons |= id ? PARKED_FOR_RESOLVER : PARKED_FOR_LIBRARIES;
	if (id) {
		question->resolver = id;
		question->resolved = registers_result(regs);
	}
}

/* Spares a consumer's plain paths a chain of loads that would be a third of their time. */
struct slot_cache {
	uint32_t instance; /* as in struct site_consumer; 0 until the rest is set */
	void *tables, *thread;
};

/* A thread's state, which its slot register points at. */
struct slot {
	uint64_t cookie;   /* the config's, which proves that the slot register points at a slot */
	uint64_t self;     /* the slot's own address */
	uint64_t deferred; /* signals that the daemon blocked, to unblock on leaving the hook */
	uint64_t parked;   /* 1: wait on leaving the hook, until the daemon takes the thread out */
	struct arena_thread *block;
	int32_t own_tid; /* in its pid namespace */
	uint32_t mode;
	int32_t pid, tid;
	uint64_t quick_cookie;         /* the cookie again, if the quick paths may be taken */
	uint64_t identity;             /* a new frame's tid, chain and generation, as one word */
	uint64_t clock_ticks, clocked; /* the time that a quick path read before it gave up */
	uint32_t region;               /* the quick paths' cache of frame_place's hash */
	uint32_t frame_bytes;          /* the config's frame_mask, for an offset in bytes */
	uint32_t bit_flip;             /* see machine_bit_flip */
	bool any_frames; /* in the first slot: some thread of the process has opened a frame */
	struct parked_question question;
	struct { /* how deep Python's calls may go on the C stack; 0 until that is known */
		uint64_t stack_floor;
		int32_t recursion_floor;
		uint32_t first_greenlet; /* its mark, or 0 until the thread may have any */
	} python;
	struct slot_cache heap, locks;
};

enum {
	SLOT_AT = SLOT_SIZE - 256, /* in the thread's SLOT_SIZE bytes; its stack is below */
	CHAIN_LIMIT = 4095, /* traced functions that tail-call each other before one returns */
	CHAIN_SHIFT = 48,   /* a frame's key is its stack pointer, and its place in the chain */
};

#define GOROUTINE_KEY (UINT64_C(1) << 63)

/* What a frame also has if its site has SITE_PYTHON. */
struct python_call {
	uint32_t function; /* the id that times it, or 0 */
	uint32_t kind;
	uint64_t generator; /* the address of the Python frame that it resumes */
	uint64_t *cleared;  /* the interpreter's word that it must set again, or NULL */
};

/* A call in flight. The frame keeps its key after the call has ended, so that the next call with
 * that stack pointer can use it with no atomic operation. */
struct frame {
	uint64_t key;
	uint64_t return_address; /* 0 once it has returned */
	uint64_t started_ticks;
	struct ledger ledger;
	uint64_t outer_ns;    /* what the function's outer_ns was at the entry */
	uint32_t tail_target; /* in the first frame: tail_mark of the last tail jump, or 0 */
	uint32_t figures;     /* where they are in the arena, if a quick path may end the call */
	uint32_t site;        /* the entry, as an offset from the agent */
	uint32_t range;       /* in the first frame: the low half of the last entry's range start */
	int32_t tid;
	uint16_t chain;      /* in the first frame: how many follow */
	uint16_t generation; /* the config's, so that a forked child ignores its parent's frames */
	uint32_t copies;     /* where its struct entry_copies is in the arena, or 0 */
	uint64_t goroutine;  /* in the first frame, if its key has GOROUTINE_KEY: its record */
	struct python_call python;
	uint32_t unused[2];
};

enum {
	FRAMES_PER_PAGE = MIN_PAGE_BYTES / sizeof(struct frame)
};

/* One change to the target, written down before it is made. */
enum record_kind {
	RECORD_FREE,
	RECORD_PATCH,      /* for a trap, `value` is where the thread goes on */
	RECORD_POOL,       /* a mapping of `value` bytes */
	RECORD_SEMAPHORE,  /* a 16-bit counter that was raised by one */
	RECORD_MAYBE_POOL, /* one that is being mapped or unmapped */
	RECORD_LIST_WORD,  /* in each item of a list, a word that was 0 and is `value` */
};

struct journal_record {
	uint64_t addr, value;
	uint8_t kind, size;
	uint8_t rank; /* patches go in by rising rank, so that the code works after each one */
	uint8_t original[JUMP_SIZE], patched[JUMP_SIZE];
};

struct kernel_sigaction {
	uint64_t handler, flags, restorer, mask;
};

/* Who may make memory executable with no need to tell the daemon: see agent/tripwires.c. */
struct code_owners {
	struct code_owner {
		uint64_t start, end;
	} loader, jit;
	bool has_other; /* the daemon knows of other code already, so more makes no difference */
};

struct agent_config {
	/* All that a later sonde needs, to clean up after one that was killed. */
	uint64_t magic;
	uint64_t start, size; /* of the whole reservation */
	const struct journal_record *journal;
	uint64_t journal_count;
	uint64_t on_trap;                 /* our SIGTRAP handler */
	struct kernel_sigaction own_trap; /* the target's, while ours stands in for it */
	uint32_t forbidden_calls;   /* FORBIDS_ bits: what a seccomp filter keeps the probes from */
	uint32_t harmless_filters;  /* a thread with no more filters than this may be cleaned up */
	uint32_t use_slot_register; /* 0 makes hooks find their slot by thread id */
	struct arena arena;

	/* The rest may change from one release to the next. */
	uint64_t cookie;
	uint64_t slots, slots_end; /* the first slot, and past the last that was ever used */
	uint64_t ns_per_tick;      /* with 32 bits of fraction */
	struct frame *frames;
	uint64_t frame_mask;
	uint32_t use_counter;     /* ticks are machine_ticks, and not nanoseconds from the kernel */
	uint64_t generation;      /* one more in a forked child than in its parent */
	struct probe_costs costs; /* as calibrated */
	uint64_t *frame_pages;    /* a bit for each page of frames that was ever used */
	struct saved_arguments *arguments; /* one for each frame */
	uint64_t *targets;
	uint64_t clock_lead_ns; /* how far the target's time namespace is ahead of the daemon's */
	uint64_t layout_hash;   /* changes whenever an address may have come to mean other code */

	/* Until a new program's libraries are all there, where its loader says so; and then 0. */
	uint64_t starting_loader_state;

	struct call_listeners call_listeners;
	struct code_owners code_owners;

	/* See agent/reading/unmaps.h. The round is 0 until its hooks are first planned. */
	struct unmaps *unmaps;
	uint32_t unmap_round, sees_unmaps;
};

enum {
	AGENT_RECOVERY_SIZE = offsetof(struct agent_config, cookie)
};

/* Whoever has to change one of these must change AGENT_MAGIC too. */
#define FROZEN(type, field, offset)                                                                \
	_Static_assert(offsetof(struct type, field) == (offset), "later releases read this")
FROZEN(agent_config, start, 8);
FROZEN(agent_config, size, 16);
FROZEN(agent_config, journal, 24);
FROZEN(agent_config, journal_count, 32);
FROZEN(agent_config, on_trap, 40);
FROZEN(agent_config, own_trap, 48);
FROZEN(agent_config, forbidden_calls, 80);
FROZEN(agent_config, harmless_filters, 84);
FROZEN(agent_config, use_slot_register, 88);
FROZEN(agent_config, arena.header, 96);
FROZEN(journal_record, value, 8);
FROZEN(journal_record, kind, 16);
FROZEN(journal_record, size, 17);
FROZEN(journal_record, rank, 18);
FROZEN(journal_record, original, 19);
_Static_assert(CONFIG_AT == 128 && sizeof(struct journal_record) == 32, "later releases read this");
