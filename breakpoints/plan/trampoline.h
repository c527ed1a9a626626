/* The out-of-line copy of a unit's windows, with its hooks. It is made for no address in
 * particular, and then placed once. Addresses of original code are link-time values. The port
 * supplies the functions that make and place one, and that give its patches. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "agent/hook.h"
#include "base/buffer.h"
#include "base/vec.h"
#include "breakpoints/plan/plan.h"

struct image;

/* In the order in which they fire at one instruction. */
enum hook_point {
	HOOK_ENTRY, /* skipped by the unit's own branches */
	HOOK_BEFORE,
	HOOK_LEAVE, /* before a return or a jump, and on a branch only when it is taken */
	HOOK_AFTER, /* where the instruction runs on to the next */
};

struct hook {
	uint64_t addr;
	enum hook_point point;
	uint32_t site; /* what the agent is told */
	enum hook_way way;
};

enum mark_kind {
	MARK_HOOK,
	MARK_PLAIN,    /* a moved instruction that only the processor can run */
	MARK_STEP,     /* the same in a stub of trampoline_make_step */
	MARK_TRANSFER, /* a jump, branch or return */
	MARK_PUSH,     /* pushes a moved call's return address */
	MARK_PUSHED,   /* the jump that follows that */
};

/* One piece of the trampoline. */
struct mark {
	uint64_t offset;
	uint64_t addr; /* the original instruction that a thread here has yet to run */
	uint8_t kind;
	bool is_label;  /* control that arrives at addr comes here */
	bool is_body;   /* it is that instruction itself, after its hooks */
	bool is_way_in; /* a window's patch leads here, so a thread can be put back at addr */
};

/* An address in the code that trampoline_place fills in. */
struct fixup {
	uint32_t offset;
	uint8_t tail; /* bytes from there to the instruction's end; 0 for a whole address */
	uint64_t addr;
};

struct trampoline {
	atomic_uint references;
	uint64_t addr, bias; /* once placed */
	struct buffer code;
	VEC(struct mark) marks;
	VEC(struct fixup) fixups;
	window_vec windows;
	VEC(uint8_t) ranks; /* the order in which to patch the windows, lowest first */
	uint32_t hook_at;   /* where in the code the addresses of the agent's hooks are kept */
	uint8_t hook_ways;  /* how many of them: up to the last that it uses */
	struct verdict verdict;
	uint64_t key; /* for the caller: what it was made from */
};

/* The hooks are sorted by address and point. Takes over the plan's windows. */
struct trampoline *trampoline_make(struct image *img, struct plan *plan, const struct hook *hooks,
                                   size_t count);

/* Has the first window patched before any trampoline's short jump, unless that window must itself
 * wait for another. */
void trampoline_patch_early(struct trampoline *trampoline);

/* Makes a stub that runs the plain instruction at a mark, then a hook, and goes back to the parent.
 * It takes the place of a single step. NULL if the instruction cannot be read. */
struct trampoline *trampoline_make_step(struct image *img, const struct trampoline *parent,
                                        const struct mark *piece, uint32_t site);

/* Fills in the addresses, the agent's too. False if something is out of a jump's reach. */
bool trampoline_place(struct trampoline *trampoline, uint64_t addr, uint64_t bias, uint64_t agent,
                      const struct agent_labels *labels);

void trampoline_release(struct trampoline *trampoline); /* accepts NULL */

/* The piece that holds pc. From here on, a trampoline is placed and addresses are the process's. */
const struct mark *trampoline_mark_at(const struct trampoline *trampoline, uint64_t pc);

/* Where the instruction at an original address now runs, before or after its hooks; or 0. */
uint64_t trampoline_copy_of(const struct trampoline *trampoline, uint64_t pc, bool after_hooks);

/* The bytes that divert control to a placed trampoline. */
struct patch {
	uint64_t addr;   /* in the process */
	uint64_t way_in; /* where it leads in the trampoline */
	uint8_t size, rank;
	uint8_t bytes[JUMP_SIZE];
};

enum {
	PATCHES_PER_WINDOW = 2
};

/* Returns how many patches the window has. */
size_t trampoline_patches(const struct trampoline *trampoline, const struct window *window,
                          struct patch out[PATCHES_PER_WINDOW]);
