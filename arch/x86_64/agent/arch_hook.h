/* The numbers that the hook's assembly shares with C, where assertions hold them true. */
#pragma once
#include "base/abi.h"

/* A hook in a trampoline: lea -128(%rsp),%rsp; call *hook; nopl SITE(%rax); lea 128(%rsp),%rsp */
#define HOOK_CALL_AT 5
#define HOOK_RETURN_AT 11
#define HOOK_SITE_AT 14
#define HOOK_SIZE 26

#define SAVED_FLAGS 72
#define SAVED_SLOT 80
#define SAVED_RETURN 88

/* What agent_fire leaves to do. */
#define NEEDS_NOTHING 0
#define NEEDS_GENERAL 1
#define NEEDS_FRAMELESS 2

#define CONFIG_AT 128
#define CONFIG_SIZE 256
#define CONFIG_FORBIDDEN 80
#define CONFIG_USE_SLOT_REGISTER 88
#define CONFIG_HEADER 96
#define CONFIG_MASK 104
#define CONFIG_COOKIE 112
#define CONFIG_SLOTS 120
#define CONFIG_SLOTS_END 128
#define CONFIG_NS_PER_TICK 136
#define CONFIG_FRAMES 144
#define CONFIG_FRAME_MASK 152

#define FORBIDS_FUTEX 1
#define FORBIDS_SIGPROCMASK 2
#define FORBIDS_GETTID 4
#define FORBIDS_CLOCK 8
#define FORBIDS_RESTART 16 /* of no concern to the probes, but to whoever cleans up */

#define SLOT_SIZE 32768
#define SLOT_COOKIE 0
#define SLOT_SELF 8
#define SLOT_DEFERRED 16
#define SLOT_PARKED 24
#define SLOT_BLOCK 32
#define SLOT_OWN_TID 40
#define SLOT_MODE 44
#define SLOT_QUICK_COOKIE 56
#define SLOT_IDENTITY 64
#define SLOT_CLOCK 72
#define SLOT_CLOCKED 80
#define SLOT_REGION 88
#define SLOT_FRAME_BYTES 92
#define SLOT_BIT_FLIP 96

#define FRAME_KEY 0
#define FRAME_RETURN 8
#define FRAME_STARTED 16
#define FRAME_OVERHEAD 24
#define FRAME_SELF 32
#define FRAME_DOUBT 40
#define FRAME_OUTER 48
#define FRAME_TAIL 56
#define FRAME_FIGURES 60
#define FRAME_SITE 64
#define FRAME_RANGE 68
#define FRAME_IDENTITY 72
#define FRAME_BITS 7 /* of a frame's size */
#define FRAME_HASH 0x61c88647

#define SITE_FLAGS 2
#define SITE_FUNCTION 4
#define SITE_START 8
#define FLAG_HANDLER 0x80

#define FIGURES_TOTAL 8
#define FIGURES_SELF 16
#define FIGURES_MAX 24
#define FIGURES_INVERTED_MIN 32
#define FIGURES_OUTER 40
#define FIGURES_REMOVED 48
#define FIGURES_DOUBT 56
#define FIGURES_ROWS 64

#define HEADER_OWNER 0
#define HEADER_DOORBELL 64
#define HEADER_LOST_THREADS 80
#define BLOCK_OVERHEAD 0
#define BLOCK_SELF 8
#define BLOCK_DOUBT 16
#define BLOCK_INNER_TICKS 24
#define BLOCK_TIMED_TICKS 28
#define BLOCK_UNCOUNTED 40
#define BLOCK_LEAVES 44
#define BLOCK_ASK_STATE 4144
#define STATE_PARKED 3
#define OWNER_DIED 0x40000000

#ifndef __ASSEMBLER__
#include <stdint.h>

/* What the hook keeps on the target's stack, just under the red zone. */
struct saved {
	uint64_t rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11;
	uint64_t flags; /* lahf's byte, above the overflow flag as 0 or 1 */
	uint64_t slot;
	uint64_t return_address;
};

/* The other registers, which only the general path saves. */
struct kept {
	uint64_t rbx, rbp, r12, r13, r14, r15, flags;
};

enum {
	ARITHMETIC_FLAGS = 0x8d5
};

static inline uint64_t saved_flags(const struct saved *saved, uint64_t others)
{
	uint64_t arithmetic = (saved->flags >> 8 & 0xff) | (saved->flags & 1) << 11;

	return (others & ~(uint64_t)ARITHMETIC_FLAGS) | (arithmetic & ARITHMETIC_FLAGS);
}

/* Plain timing has two quick paths, which hand anything unusual to the general entry point. */
enum hook_way {
	WAY_GENERAL,
	WAY_ENTRY,
	WAY_RETURN,
	HOOK_WAYS
};

/* The first bytes of the agent: where its labels are, from that start. */
struct agent_labels {
	uint32_t hook[HOOK_WAYS];
	uint32_t gs_read[HOOK_WAYS]; /* faults if the target has pointed GS at nothing */
	uint32_t by_tid;             /* where to go on in that case */

	/* Between each pair the probe is done, and rsp is at the return address of struct saved.
	 * The quick paths have saved only the registers up to rdi, and the flags. */
	uint32_t leave[HOOK_WAYS], leave_end[HOOK_WAYS];

	uint32_t peek; /* faults on a bad address; the daemon goes on at peek_failed */
	uint32_t peek_failed;
	uint32_t on_trap, restorer;
};
#endif
