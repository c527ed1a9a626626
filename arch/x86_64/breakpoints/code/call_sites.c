/* Searches the bytes for the instructions that enter the kernel, and then judges each. Data must
 * never be taken for code, which would be patched, nor code for data, whose calls would be missed.
 * What is doubtful is reported as a problem. */
#include "breakpoints/code/call_sites.h"

#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "agent/registers.h"
#include "arch/x86_64/symbols/code_runs.h"
#include "arch/x86_64/symbols/constants.h"
#include "base/macros.h"
#include "breakpoints/code/code_private.h"

enum {
	NUMBER_LIMIT = 1024,
	LEAST_RUN = 6,       /* instructions that must make sense, for a run to pass as code */
	STEPS_TO_EXIT = 8,   /* from a call that may free the stack to the thread's end */
	IN_STEP_BYTES = 128, /* decoding that starts this far back is in step by then */
	LARGEST_OFFSET = 1 << 24,
	ARGUMENT_REGISTERS = 1 << X86_RDI | 1 << X86_RSI | 1 << X86_RDX | 1 << X86_R10,
};

static const char system_call[] = "\x0f\x05";
static const char *const old_gates[] = {"\xcd\x80", "\x0f\x34"}; /* int 0x80 and sysenter */

/* How much the instructions around a place look like those of a system call. */
enum likeness {
	LIKE_DATA,
	LIKE_CALL_NEARBY, /* those just before it do */
	LIKE_CALL,        /* and its whole run makes sense */
	LIKE_WRAPPER,     /* and that sets arguments too */
	LIKE_KNOWN_CALL,  /* they set a call's number */
};

struct candidate {
	uint64_t addr, run;
	enum likeness likeness;
};

struct finder {
	struct code *code;
	struct call_sites *out;
	VEC(struct candidate) candidates;
	bool has_bare_calls; /* the image surely makes some where nothing describes its code */
};

/* ---- What the bytes look like ---- */

static bool is_usual(const struct image *img, const struct decoding *at)
{
	const ZydisDecodedInstruction *instruction = &at->instruction;
	uint64_t next = at->addr + instruction->length;

	switch (instruction->meta.category) {
	case ZYDIS_CATEGORY_IO:
	case ZYDIS_CATEGORY_IOSTRINGOP:
	case ZYDIS_CATEGORY_INTERRUPT:
	case ZYDIS_CATEGORY_X87_ALU:
	case ZYDIS_CATEGORY_SEGOP:
	case ZYDIS_CATEGORY_FLAGOP:
		return false;
	default:
		break;
	}
	if (instruction->raw.imm[0].is_relative)
		return image_is_code(img, next + (uint64_t)instruction->raw.imm[0].value.s);
	if (instruction->mnemonic == ZYDIS_MNEMONIC_LEA)
		return true;
	return instruction->meta.branch_type != ZYDIS_BRANCH_TYPE_FAR &&
	       instruction->mnemonic != ZYDIS_MNEMONIC_ENTER &&
	       instruction->mnemonic != ZYDIS_MNEMONIC_XLAT &&
	       instruction->raw.disp.value < LARGEST_OFFSET &&
	       instruction->raw.disp.value > -LARGEST_OFFSET &&
	       (instruction->length != 2 || at->bytes[0] || at->bytes[1]);
}

static bool is_gate(const struct decoding *at, const char *opcode)
{
	return at->instruction.length == OPCODE_SIZE && !memcmp(at->bytes, opcode, OPCODE_SIZE);
}

/* A C library's restorer is known by its bytes. Its address is taken as data's is, and its unwind
 * table starts a byte early, so neither a listing nor the flow can be trusted there. */
static bool is_restorer(struct image *img, uint64_t addr)
{
	static const char move[] = "\x48\xc7\xc0\x0f\0\0\0";
	size_t size = sizeof(move) - 1, available;
	const uint8_t *bytes = image_bytes(img, addr - size, &available);

	return bytes && available >= size && !memcmp(bytes, move, size);
}

static void note_candidates(struct finder *finder, struct code_run run, const char *opcode)
{
	struct image *img = finder->code->img;
	struct decoding at = decoding_begin(img, run.start, run.end);
	struct constants constants = constants_begin();
	size_t first = finder->candidates.count, length = 0;
	uint64_t decoded = run.start;
	uint32_t set = 0; /* the registers, since the last instruction that made no sense */
	bool makes_sense = true;

	for (; decoding_next(&at); length++) {
		struct constant number = constants.registers[X86_RAX];
		enum likeness likeness = set & ARGUMENT_REGISTERS ? LIKE_WRAPPER : LIKE_CALL;

		if (!(set & 1U << X86_RAX))
			likeness = LIKE_DATA;
		else if (number.kind == VALUE_CONSTANT && number.number < NUMBER_LIMIT)
			likeness = LIKE_KNOWN_CALL;
		if (is_gate(&at, opcode))
			vec_push(&finder->candidates,
			         (struct candidate){at.addr, run.start, likeness});
		unsigned written = constants_follow(&constants, &at);

		if (at.instruction.mnemonic == ZYDIS_MNEMONIC_MOV ||
		    at.instruction.mnemonic == ZYDIS_MNEMONIC_MOVSXD ||
		    at.instruction.mnemonic == ZYDIS_MNEMONIC_XOR ||
		    at.instruction.mnemonic == ZYDIS_MNEMONIC_POP)
			set |= at.operands[0].size >= 32 ? 1U << written : 0;
		if (!is_usual(img, &at) && !is_gate(&at, opcode)) {
			makes_sense = false;
			set = 0;
		}
		decoded = at.addr + at.instruction.length;
	}
	for (size_t i = first; i < finder->candidates.count; i++) {
		enum likeness *likeness = &finder->candidates.items[i].likeness;

		if ((!makes_sense || length < LEAST_RUN) && *likeness != LIKE_KNOWN_CALL)
			*likeness = MIN_OF(*likeness, LIKE_CALL_NEARBY);
	}
	/* Past bytes that this decoder does not know, only the analysis of the flow can tell. */
	for (uint64_t addr = decoded; image_range_at(img, run.start) &&
	                              (addr = image_find(img, addr, run.end, opcode, OPCODE_SIZE));
	     addr++)
		vec_push(&finder->candidates, (struct candidate){addr, run.start, LIKE_DATA});
}

/* Spares most functions the decoding of their operands. */
static bool may_have_instruction(struct image *img, struct code_run run, const char *opcode)
{
	struct instruction instruction;

	for (uint64_t addr = run.start; addr < run.end; addr += instruction.size) {
		const uint8_t *bytes = instruction_decode_in(img, addr, &instruction);

		if (!bytes ||
		    (instruction.size == OPCODE_SIZE && !memcmp(bytes, opcode, OPCODE_SIZE)))
			return true;
	}
	return false;
}

static void find_candidates(struct finder *finder, const char *opcode)
{
	struct image *img = finder->code->img;
	code_run_vec runs = {0};

	finder->candidates.count = 0;
	code_runs_with(img, opcode, &runs);
	vec_foreach (run, &runs)
		if (may_have_instruction(img, *run, opcode))
			note_candidates(finder, *run, opcode);
	vec_free(&runs);
	vec_foreach (candidate, &finder->candidates)
		finder->has_bare_calls |= opcode == system_call &&
		                          candidate->likeness == LIKE_KNOWN_CALL &&
		                          !image_range_at(img, candidate->addr);
}

/* ---- What the flow of control says ---- */

static void note_problem(struct finder *finder, uint64_t addr, const char *problem)
{
	if (finder->out->problem)
		return;
	finder->out->problem = problem;
	finder->out->problem_at = addr;
}

static const struct body *body_at(struct code *code, uint64_t addr)
{
	const struct unit *unit = code_unit_at(code, addr);

	return unit && !unit->problem ? body_of(unit) : NULL;
}

/* The function that runs on into addr, where no other starts; or NULL. A C library ends the unwind
 * table of its clone just before the call, and a stripped file then seems to end the function. */
static const struct body *body_running_into(struct code *code, uint64_t addr)
{
	if (image_range_at(code->img, addr) || !image_range_at(code->img, addr - 1))
		return NULL;
	const struct body *body = body_at(code, addr - 1);

	return body && step_is_reached(vec_last(&body->steps)) &&
	                       vec_last(&body->steps)->kind == INSTRUCTION_PLAIN
	               ? body
	               : NULL;
}

/* The candidate's step if it is surely code, and otherwise NULL. */
static const struct step *believe(struct finder *finder, const struct candidate *candidate,
                                  const struct body **body)
{
	struct code *code = finder->code;
	uint64_t addr = candidate->addr;
	bool is_described = image_range_at(code->img, addr);
	enum likeness surely = finder->has_bare_calls ? LIKE_WRAPPER : LIKE_KNOWN_CALL;
	enum likeness perhaps = finder->has_bare_calls ? LIKE_CALL_NEARBY : LIKE_CALL;

	if (is_described || candidate->likeness >= surely || body_running_into(code, addr)) {
		code_unit_at(code, candidate->run);
		*body = body_at(code, addr);
		const struct step *step = *body ? listing_step_at(*body, addr) : NULL;
		uint64_t start;

		if (step && step_is_reached(step) && !(step->flags & STEP_BROKEN))
			return step;
		if (image_frame_entry_at(code->img, addr, &start))
			perhaps = LIKE_CALL_NEARBY;
	}
	if (candidate->likeness >= perhaps)
		note_problem(finder, addr,
		             "what may be a system call, in code that cannot be probed");
	return NULL;
}

/* A reference from undescribed code is at first only a guess from its bytes. */
static bool is_false(struct code *code, struct reference *reference)
{
	enum reference_truth truth = reference_check(code, reference);

	if (truth != REFERENCE_DOUBTFUL || reference->kind == REFERENCE_TABLE ||
	    reference->kind == REFERENCE_POINTER)
		return truth == REFERENCE_FALSE;
	uint64_t addr = reference->source -
	                MIN_OF(reference->source - code->bounds.start, (uint64_t)IN_STEP_BYTES);
	struct instruction found = {0};

	for (; addr <= reference->source; addr += found.size)
		if (!instruction_decode_in(code->img, addr, &found))
			found = (struct instruction){.size = 1};
	if (reference->kind ==
	    REFERENCE_IMMEDIATE) /* it would be the end of a longer instruction */
		return (addr - reference->source != 4 && addr - reference->source != 8) ||
		       found.addr == reference->source;
	return found.target - reference->target > sizeof(uint32_t); /* an immediate may follow */
}

/* By anything but the unit's own branches. */
static bool is_referred_to(struct code *code, const struct body *body, uint64_t addr)
{
	reference_vec references = {0};
	bool is_referred = false;

	references_into(code, body, (struct span){MAX_OF(addr - 1, code->bounds.start), addr + 1},
	                &references);
	vec_foreach (reference, &references)
		is_referred |= reference->target == addr &&
		               (reference->kind != REFERENCE_TRANSFER ||
		                !body_holds(body, reference->source)) &&
		               !is_false(code, reference);
	vec_free(&references);
	return is_referred;
}

/* Whether control may run on from the step to the next. */
static bool may_run_on(struct code *code, const struct body *body, const struct step *step)
{
	for (; step->offset && (step->flags & STEP_PADDING) && !step_is_reached(step); step--)
		if (body_is_opaque_at(body, step) ||
		    is_referred_to(code, body, step_addr(body, step)))
			return true;
	return kind_goes_on(step->kind);
}

/* Appends the ways to the step, for the next site. False if control may come in another way too. */
static bool add_ways(struct finder *finder, const struct body *body, const struct step *step)
{
	struct call_sites *out = finder->out;
	uint64_t addr = step_addr(body, step);
	const struct body *earlier = step->offset ? body : body_running_into(finder->code, addr);

	if (!earlier || body_is_opaque_at(body, step) || is_referred_to(finder->code, body, addr))
		return false;
	const struct step *before = step->offset ? step - 1 : vec_last(&earlier->steps);

	if (may_run_on(finder->code, earlier, before)) {
		if (plan_why_fixed(earlier, before) || kind_is_call(before->kind))
			return false;
		vec_push(&out->ways,
		         (struct call_way){step_addr(earlier, before), out->sites.count, false});
	}
	vec_foreach (from, &body->steps) {
		if (from->target != addr || from->kind == INSTRUCTION_PLAIN)
			continue;
		if (!kind_is_branch(from->kind) || plan_why_fixed(body, from))
			return false;
		vec_push(&out->ways,
		         (struct call_way){step_addr(body, from), out->sites.count, true});
	}
	return true;
}

/* Whether the step is led to by the one before it, and by no branch but `but`. */
static bool is_only_run_into(struct code *code, const struct body *body, const struct step *step,
                             const struct step *but)
{
	uint64_t addr = step_addr(body, step);

	if (!step->offset || !step_is_reached(step - 1) ||
	    (step[-1].kind != INSTRUCTION_PLAIN && step[-1].kind != INSTRUCTION_FIXED))
		return false;
	if (step->flags & STEP_TARGET)
		vec_foreach (from, &body->steps)
			if (from != but && from->target == addr)
				return false;
	return !(step->flags & STEP_WAY_IN) ||
	       !(body_is_opaque_at(body, step) || is_referred_to(code, body, addr));
}

/* Follows the instructions from `start` through the call at `addr`, and gives its number or -1. */
static long follow_to_call(struct code *code, struct constants *constants, uint64_t start,
                           uint64_t addr)
{
	struct decoding at = decoding_begin(code->img, start, addr + OPCODE_SIZE);

	while (decoding_next(&at)) {
		struct constant number = constants->registers[X86_RAX];

		constants_follow(constants, &at);
		if (at.addr == addr)
			return number.kind == VALUE_CONSTANT && number.number < NUMBER_LIMIT
			               ? (long)number.number
			               : -1;
	}
	return -1;
}

/* The number that the instructions which run straight on to the step leave for it, or -1. A call
 * that is not meant to return may be made again and again, by a jump that follows it. */
static long number_at(struct code *code, const struct body *body, const struct step *step)
{
	const struct step *first = step, *next = step < vec_last(&body->steps) ? step + 1 : NULL;
	const struct step *loop =
	        next && next->kind == INSTRUCTION_JUMP && is_only_run_into(code, body, next, NULL)
	                ? next
	                : NULL;
	struct constants constants = constants_begin();
	uint64_t addr = step_addr(body, step);

	while (is_only_run_into(code, body, first, loop))
		first--;
	long number = follow_to_call(code, &constants, step_addr(body, first), addr);
	bool loops = loop && loop->target > step_addr(body, first) && loop->target <= addr;

	return !loops || follow_to_call(code, &constants, loop->target, addr) == number ? number
	                                                                                : -1;
}

/* A hook needs a stack. A clone's child may have none of its own yet, and a thread that frees its
 * own ends at once. */
static bool may_hook_after(struct code *code, const struct body *body, const struct step *step,
                           long number)
{
	const struct step *last = vec_last(&body->steps), *next = step + 1;

	if (number == SYS_clone || number == SYS_clone3 || step == last ||
	    plan_why_fixed(body, next))
		return false;
	while (next < last && next < step + STEPS_TO_EXIT && next->kind == INSTRUCTION_PLAIN)
		next++;
	return next->kind != INSTRUCTION_FIXED || number_at(code, body, next) != SYS_exit;
}

static void add_site(struct finder *finder, const struct body *body, const struct step *step)
{
	struct call_sites *out = finder->out;
	uint64_t addr = step_addr(body, step);
	long number = number_at(finder->code, body, step);
	size_t ways = out->ways.count;

	if (number == SYS_exit || number == SYS_rt_sigreturn)
		return;
	if (add_ways(finder, body, step)) {
		vec_push(&out->sites,
		         (struct call_site){addr + OPCODE_SIZE, body->unit.addr, number,
		                            may_hook_after(finder->code, body, step, number)});
		return;
	}
	out->ways.count = ways;
	note_problem(finder, addr, "a system call that no probe can stand before");
}

void call_sites_find(struct code *code, struct call_sites *out)
{
	struct finder finder = {.code = code, .out = out};
	const struct body *body;

	find_candidates(&finder, system_call);
	vec_foreach (candidate, &finder.candidates) {
		const struct step *step = is_restorer(code->img, candidate->addr)
		                                  ? NULL
		                                  : believe(&finder, candidate, &body);

		if (step)
			add_site(&finder, body, step);
	}
	finder.has_bare_calls = false; /* that says nothing for the old gates */
	for (size_t i = 0; i < ARRAY_SIZE(old_gates); i++) {
		find_candidates(&finder, old_gates[i]);
		vec_foreach (candidate, &finder.candidates)
			if (believe(&finder, candidate, &body))
				note_problem(&finder, candidate->addr, "a 32-bit system call");
	}
	vec_free(&finder.candidates);
}
