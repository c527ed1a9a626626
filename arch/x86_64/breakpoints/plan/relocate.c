/* Makes trampolines: rewrites each moved instruction so that it does the same at its new address,
 * and puts the hooks between them. */
#include "breakpoints/plan/trampoline.h"

#include <string.h>

#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/code/instruction.h"

enum {
	HIGHEST_RANK = 16
};

/* 32 bits that are filled in once everything has been emitted. */
struct reference {
	enum {
		TO_CODE,   /* a moved instruction if there is one, else the original */
		TO_CALLEE, /* the same, by way of its entry hook */
		TO_RETURN, /* a word that holds an original address */
		TO_HOOK,   /* the word that holds a way into the agent */
	} kind;
	uint32_t offset;
	uint64_t addr;
	uint64_t from; /* the instruction that refers */
};

/* Where the unit's own branches reach a moved instruction. */
struct label {
	uint64_t addr;
	uint32_t offset;
};

struct emitter {
	struct trampoline *out;
	const struct hook *hook, *hooks_end;
	uint64_t current;
	VEC(struct reference) references;
	VEC(struct label) labels;
};

#define EMIT(e, ...)                                                                               \
	buffer_add(&(e)->out->code, (const uint8_t[]){__VA_ARGS__},                                \
	           sizeof((uint8_t[]){__VA_ARGS__}))

static uint32_t here(const struct emitter *e)
{
	return (uint32_t)e->out->code.size;
}

static void mark(struct emitter *e, enum mark_kind kind, uint64_t addr)
{
	vec_push(&e->out->marks, (struct mark){.offset = here(e), .addr = addr, .kind = kind});
}

static void refer(struct emitter *e, int kind, uint64_t addr)
{
	vec_push(&e->references, (struct reference){kind, here(e), addr, e->current});
	EMIT(e, 0, 0, 0, 0);
}

static void emit_hook(struct emitter *e, uint32_t site, enum hook_way way, uint64_t addr)
{
	mark(e, MARK_HOOK, addr);
	EMIT(e, 0x48, 0x8d, 0x64, 0x24, 0x80); /* lea -128(%rsp), %rsp */
	EMIT(e, 0xff, 0x15);                   /* call *hook(%rip) */
	refer(e, TO_HOOK, way);
	EMIT(e, 0x0f, 0x1f, 0x80); /* nopl site(%rax) */
	buffer_add(&e->out->code, &site, sizeof(site));
	EMIT(e, 0x48, 0x8d, 0xa4, 0x24, RED_ZONE_SIZE, 0, 0, 0); /* lea 128(%rsp), %rsp */
}

static bool has_hook(struct emitter *e, uint64_t addr, enum hook_point point)
{
	while (e->hook < e->hooks_end && e->hook->addr < addr)
		e->hook++;
	return e->hook < e->hooks_end && e->hook->addr == addr && e->hook->point == point;
}

static void emit_hooks(struct emitter *e, uint64_t addr, enum hook_point point, uint64_t next)
{
	for (; has_hook(e, addr, point); e->hook++)
		emit_hook(e, e->hook->site, e->hook->way, next);
}

static void emit_jump(struct emitter *e, uint64_t target)
{
	mark(e, MARK_TRANSFER, target);
	EMIT(e, OPCODE_JUMP);
	refer(e, TO_CODE, target);
}

/* Jumps to the original address even if that instruction has been moved, and so passes through its
 * patch and its entry hook. */
static void emit_jump_out(struct emitter *e, enum mark_kind kind, uint64_t addr, uint64_t target)
{
	mark(e, kind, addr);
	EMIT(e, OPCODE_JUMP);
	vec_push(&e->out->fixups, (struct fixup){here(e), 4, target});
	EMIT(e, 0, 0, 0, 0);
}

static void emit_copy(struct emitter *e, enum mark_kind kind, const struct instruction *insn,
                      const uint8_t *bytes)
{
	mark(e, kind, insn->addr);
	if (insn->displacement_at)
		vec_push(&e->out->fixups,
		         (struct fixup){here(e) + insn->displacement_at,
		                        (uint8_t)(insn->size - insn->displacement_at),
		                        insn->target});
	buffer_add(&e->out->code, bytes, insn->size);
}

static void emit_call(struct emitter *e, const struct instruction *insn, const uint8_t *bytes)
{
	mark(e, MARK_PUSH, insn->addr);
	EMIT(e, 0xff, 0x35); /* push return(%rip) */
	refer(e, TO_RETURN, insn->addr + insn->size);
	if (insn->kind == INSTRUCTION_CALL) {
		mark(e, MARK_PUSHED, insn->addr);
		EMIT(e, OPCODE_JUMP);
		refer(e, TO_CALLEE, insn->target);
		return;
	}
	uint32_t modrm = here(e) + insn->operand_at;

	emit_copy(e, MARK_PUSHED, insn, bytes);
	e->out->code.data[modrm] ^= (0x2 ^ 0x4) << 3; /* from call to jmp */
}

static size_t count_hooks(const struct emitter *e, uint64_t addr, enum hook_point point)
{
	size_t count = 0;

	for (const struct hook *hook = e->hook; hook < e->hooks_end && hook->addr <= addr; hook++)
		count += hook->addr == addr && hook->point == point;
	return count;
}

/* A loop, or a branch with a hook on its taken side, goes by way of a long jump. */
static void emit_detour(struct emitter *e, const struct instruction *insn, const uint8_t *bytes)
{
	uint32_t skipped = (uint32_t)count_hooks(e, insn->addr, HOOK_LEAVE) * HOOK_SIZE + JUMP_SIZE;
	bool is_short = skipped <= INT8_MAX;

	mark(e, MARK_TRANSFER, insn->addr);
	if (insn->kind == INSTRUCTION_LOOP) {
		buffer_add(&e->out->code, bytes, insn->size - 1U);
		EMIT(e, is_short ? SHORT_JUMP_SIZE : JUMP_SIZE);
		mark(e, MARK_TRANSFER, insn->addr + insn->size);
		EMIT(e, is_short ? OPCODE_SHORT_JUMP : OPCODE_JUMP);
	} else if (is_short) {
		EMIT(e, 0x70 | (insn->condition ^ 1));
	} else {
		EMIT(e, 0x0f, 0x80 | (insn->condition ^ 1));
	}
	buffer_add(&e->out->code, &skipped, is_short ? 1 : sizeof(skipped));
	emit_hooks(e, insn->addr, HOOK_LEAVE, insn->target);
	emit_jump(e, insn->target);
}

static void emit_body(struct emitter *e, const struct instruction *insn, const uint8_t *bytes)
{
	switch (insn->kind) {
	case INSTRUCTION_JUMP:
		emit_jump(e, insn->target);
		vec_last(&e->out->marks)->addr = insn->addr;
		break;
	case INSTRUCTION_BRANCH:
	case INSTRUCTION_LOOP:
		if (insn->kind == INSTRUCTION_LOOP || has_hook(e, insn->addr, HOOK_LEAVE)) {
			emit_detour(e, insn, bytes);
			break;
		}
		mark(e, MARK_TRANSFER, insn->addr);
		EMIT(e, 0x0f, 0x80 | insn->condition);
		refer(e, TO_CODE, insn->target);
		break;
	case INSTRUCTION_CALL:
	case INSTRUCTION_CALL_INDIRECT:
		emit_call(e, insn, bytes);
		break;
	case INSTRUCTION_RETURN:
	case INSTRUCTION_JUMP_INDIRECT:
		emit_copy(e, MARK_TRANSFER, insn, bytes);
		break;
	default:
		emit_copy(e, MARK_PLAIN, insn, bytes);
	}
}

/* Returns whether control can run on to the next instruction. */
static bool emit_instruction(struct emitter *e, const struct instruction *insn,
                             const uint8_t *bytes, bool is_way_in)
{
	bool conditional = insn->kind == INSTRUCTION_BRANCH || insn->kind == INSTRUCTION_LOOP;
	size_t first = e->out->marks.count;

	e->current = insn->addr;
	emit_hooks(e, insn->addr, HOOK_ENTRY, insn->addr);
	vec_push(&e->labels, (struct label){insn->addr, here(e)});
	emit_hooks(e, insn->addr, HOOK_BEFORE, insn->addr);
	size_t body = e->out->marks.count;

	if (!conditional)
		emit_hooks(e, insn->addr, HOOK_LEAVE, insn->addr);
	if (insn->kind != INSTRUCTION_JUMP_INDIRECT) /* if that is retried, its hook must run
	                                              * again */
		body = e->out->marks.count;
	emit_body(e, insn, bytes);
	emit_hooks(e, insn->addr, HOOK_AFTER, insn->addr + insn->size);
	e->out->marks.items[first].is_label = true;
	e->out->marks.items[first].is_way_in = is_way_in;
	e->out->marks.items[body].is_body = true;
	return conditional || insn->kind == INSTRUCTION_PLAIN || insn->kind == INSTRUCTION_HALT ||
	       insn->kind == INSTRUCTION_FIXED;
}

static void emit_window(struct emitter *e, struct image *img, const struct window *window,
                        bool next_adjoins)
{
	uint64_t addr = window->addr;
	bool runs_on = true;
	struct instruction insn;

	for (const uint8_t *bytes; addr < window->addr + window->size &&
	                           (bytes = instruction_decode_in(img, addr, &insn));
	     addr += insn.size)
		runs_on = emit_instruction(
		        e, &insn, bytes, addr == window->addr && window->diversion != DIVERT_NONE);
	if (runs_on && !next_adjoins)
		emit_jump_out(e, MARK_TRANSFER, addr, addr);
}

static void store32(struct trampoline *trampoline, uint32_t offset, uint64_t value)
{
	uint32_t low = (uint32_t)value;

	memcpy(trampoline->code.data + offset, &low, sizeof(low));
}

/* A call of a moved instruction is an entry, so it goes through the hook that branches skip. */
static bool find_copy(const struct emitter *e, const struct reference *reference, uint32_t *offset)
{
	const struct label *label = vec_floor(&e->labels, addr, reference->addr);
	const struct window *window = window_at(&e->out->windows, reference->addr);

	if (!label || label->addr != reference->addr ||
	    (window->addr == label->addr && window->only_by_patch))
		return false;
	*offset = label->offset;
	if (reference->kind == TO_CALLEE)
		vec_foreach (piece, &e->out->marks)
			if (piece->is_label && piece->addr == reference->addr)
				*offset = (uint32_t)piece->offset;
	return true;
}

static bool rank_above(struct trampoline *trampoline, const struct window *later,
                       const struct window *earlier, uint8_t by)
{
	if (!later || !earlier || later == earlier)
		return false;
	uint8_t *rank = &trampoline->ranks.items[later - trampoline->windows.items];
	uint8_t least = trampoline->ranks.items[earlier - trampoline->windows.items] + by;

	if (*rank >= least || least > HIGHEST_RANK)
		return false;
	*rank = least;
	return true;
}

/* sonde may be killed between two writes. So a window is patched only after the branches into
 * it have been diverted, and after the window whose tail holds its long jump. */
static void rank_windows(struct emitter *e)
{
	struct trampoline *out = e->out;

	for (bool changed = true; changed;) {
		changed = false;
		vec_foreach (reference, &e->references) {
			const struct window *into = window_at(&out->windows, reference->addr);

			if (reference->kind == TO_CODE && into && into->addr != reference->addr)
				changed |= rank_above(out, into,
				                      window_at(&out->windows, reference->from), 1);
		}
		vec_foreach (window, &out->windows)
			if (window->diversion == DIVERT_SHORT)
				changed |= rank_above(out, window,
				                      window_at(&out->windows, window->pad), 2);
	}
}

static struct trampoline *finish(struct emitter *e)
{
	while (here(e) % sizeof(uint64_t))
		EMIT(e, OPCODE_INT3);
	e->out->hook_at = here(e);
	vec_foreach (reference, &e->references)
		if (reference->kind == TO_HOOK)
			e->out->hook_ways =
			        MAX_OF(e->out->hook_ways, (uint8_t)(reference->addr + 1));
	buffer_add(&e->out->code, (uint64_t[HOOK_WAYS]){0}, e->out->hook_ways * sizeof(uint64_t));
	vec_foreach (reference, &e->references) {
		uint32_t offset = (uint32_t)(e->out->hook_at + reference->addr * sizeof(uint64_t));

		if (reference->kind == TO_RETURN) {
			offset = here(e);
			vec_push(&e->out->fixups, (struct fixup){offset, 0, reference->addr});
			EMIT(e, 0, 0, 0, 0, 0, 0, 0, 0);
		} else if (reference->kind != TO_HOOK && !find_copy(e, reference, &offset)) {
			vec_push(&e->out->fixups,
			         (struct fixup){reference->offset, 4, reference->addr});
			continue;
		}
		store32(e->out, reference->offset, offset - (reference->offset + 4));
	}
	vec_free(&e->references);
	vec_free(&e->labels);
	e->out->references = 1;
	return e->out;
}

struct trampoline *trampoline_make(struct image *img, struct plan *plan, const struct hook *hooks,
                                   size_t count)
{
	struct emitter e = {
	        .out = mem_zalloc(sizeof(*e.out)), .hook = hooks, .hooks_end = hooks + count};

	vec_foreach (window, &plan->windows) {
		emit_window(&e, img, window,
		            window < vec_last(&plan->windows) &&
		                    window[1].addr == window->addr + window->size &&
		                    !window[1].only_by_patch);
		vec_push(&e.out->windows, *window);
		vec_push(&e.out->ranks, 1);
	}
	rank_windows(&e);
	e.out->verdict = plan->verdict;
	vec_free(&plan->windows);
	return finish(&e);
}

struct trampoline *trampoline_make_step(struct image *img, const struct trampoline *parent,
                                        const struct mark *piece, uint32_t site)
{
	struct instruction insn;
	const uint8_t *bytes = instruction_decode_in(img, piece->addr, &insn);

	if (!bytes)
		return NULL;
	struct emitter e = {.out = mem_zalloc(sizeof(*e.out))};
	uint64_t next = insn.addr + insn.size;

	emit_copy(&e, MARK_STEP, &insn, bytes);
	emit_hook(&e, site, WAY_GENERAL, next);
	emit_jump_out(&e, MARK_TRANSFER, next,
	              parent->addr + piece->offset + insn.size - parent->bias);
	return finish(&e);
}

static bool in_reach(uint64_t distance)
{
	return (int64_t)distance == (int32_t)distance;
}

bool trampoline_place(struct trampoline *trampoline, uint64_t addr, uint64_t bias, uint64_t agent,
                      const struct agent_labels *labels)
{
	for (size_t way = 0; way < trampoline->hook_ways; way++) {
		uint64_t hook = agent + labels->hook[way];

		memcpy(trampoline->code.data + trampoline->hook_at + way * sizeof(hook), &hook,
		       sizeof(hook));
	}
	trampoline->addr = addr;
	trampoline->bias = bias;
	vec_foreach (fixup, &trampoline->fixups) {
		uint64_t target = fixup->addr + bias;
		uint64_t distance = target - (addr + fixup->offset + fixup->tail);

		if (!fixup->tail)
			memcpy(trampoline->code.data + fixup->offset, &target, sizeof(target));
		else if (in_reach(distance))
			store32(trampoline, fixup->offset, distance);
		else
			return false;
	}
	vec_free(&trampoline->fixups);
	return true;
}

static struct patch long_jump(uint64_t addr, uint64_t way_in, uint8_t rank)
{
	struct patch patch = {addr, way_in, JUMP_SIZE, rank, {OPCODE_JUMP}};
	uint32_t distance = (uint32_t)(way_in - addr - JUMP_SIZE);

	memcpy(&patch.bytes[1], &distance, sizeof(distance));
	return patch;
}

size_t trampoline_patches(const struct trampoline *trampoline, const struct window *window,
                          struct patch out[PATCHES_PER_WINDOW])
{
	uint64_t addr = window->addr + trampoline->bias, pad = window->pad + trampoline->bias;
	uint64_t way_in = trampoline_copy_of(trampoline, addr, false);
	uint8_t rank = trampoline->ranks.items[window - trampoline->windows.items];

	switch (window->diversion) {
	case DIVERT_JUMP:
		out[0] = long_jump(addr, way_in, rank);
		return 1;
	case DIVERT_SHORT:
		out[0] = long_jump(pad, way_in, rank - 1);
		out[1] = (struct patch){
		        addr,
		        way_in,
		        SHORT_JUMP_SIZE,
		        rank,
		        {OPCODE_SHORT_JUMP, (uint8_t)(pad - addr - SHORT_JUMP_SIZE)}};
		return 2;
	case DIVERT_TRAP:
		out[0] = (struct patch){addr, way_in, 1, rank, {OPCODE_INT3}};
		return 1;
	default:
		return 0;
	}
}
