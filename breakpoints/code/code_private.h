/* The inside of a code, shared by the files that analyse it and plan on it. */
#pragma once
#include "base/map.h"
#include "base/vec.h"
#include "breakpoints/code/code.h"
#include "breakpoints/code/instruction.h"
#include "symbols/image.h"

enum {
	LARGEST_UNIT = 16 << 20,
};

struct span {
	uint64_t start, end;
};

typedef VEC(struct span) span_vec;

enum reference_kind {
	REFERENCE_KNOWN,     /* control does come: a landing pad, an rseq abort handler */
	REFERENCE_TRANSFER,  /* a jump, branch or call */
	REFERENCE_TABLE,     /* an entry of a table of offsets */
	REFERENCE_POINTER,   /* a word in data, or an exported label */
	REFERENCE_OPERAND,   /* an operand relative to the pc */
	REFERENCE_IMMEDIATE, /* a constant in an instruction */
};

/* Something that may lead to an address in code. One found among instructions' bytes is only a
 * guess, until reference_check has looked at it. */
struct reference {
	uint64_t target;
	uint64_t source; /* a byte of the instruction, or the table */
	uint32_t next;   /* in its bucket, counted from 1 */
	uint8_t kind;
};

typedef VEC(struct reference) reference_vec;

enum step_flag {
	STEP_PADDING = 1 << 0,
	STEP_BROKEN = 1 << 1,   /* no instruction, or one cut short by the start of another */
	STEP_REACHED = 1 << 2,  /* known to be code */
	STEP_WAY_IN = 1 << 3,   /* control may come here in a way that cannot be redirected */
	STEP_PINNED = 1 << 4,   /* must stay where it is, and as it is */
	STEP_STAYS = 1 << 5,    /* is moved for its own probe, never to make room for another */
	STEP_DATA = 1 << 6,     /* something reads it */
	STEP_DEAD = 1 << 7,     /* padding that never runs */
	STEP_TABLE = 1 << 8,    /* an indirect jump through a table whose entries are known */
	STEP_EXAMINED = 1 << 9, /* an indirect transfer that has been looked into */
	STEP_TARGET = 1 << 10,  /* one of the unit's own branches leads here */
	STEP_IN_LOOP = 1 << 11,
	STEP_REFERRED = 1 << 12,    /* a reference leads here */
	STEP_UNPREEMPTED = 1 << 13, /* no goroutine is ever parked here */
	STEP_NEWER = 1 << 14,       /* an instruction that is newer than the decoder */
};

/* An instruction of a unit, in brief. */
struct step {
	uint64_t target;
	uint32_t offset;
	uint8_t size, kind; /* enum instruction_kind */
	uint16_t flags;
};

/* A unit with all that is known of it. Its steps cover it without gaps, be they code or not. */
struct body {
	struct unit unit;
	const struct code_range *range; /* NULL for code that no range covers */
	const uint8_t *bytes;
	VEC(struct step) steps;
	bool is_regular; /* it decodes from end to end, and its own jumps agree with that */

	bool is_analysed;
	bool is_opaque;       /* it computes addresses inside itself, so any step is a way in */
	uint64_t opaque_from; /* no computed address lies before this one */
	bool runs_off;        /* control may go on past the unit's end */
	span_vec paddings;    /* dead, by address; the last may lie past the unit's end */
	VEC(struct unit_exit) exits;
};

struct code {
	struct image *img;
	const struct code_range *ranges;
	size_t range_count;
	struct body **bodies;     /* one for each range, once it is listed */
	VEC(struct stray) strays; /* by address */
	struct span bounds;       /* of all the code */

	bool is_scanned;
	reference_vec references;
	uint32_t *buckets;  /* by target: the first reference, counted from 1 */
	address_vec tables; /* where tables of offsets start, sorted */
	span_vec pinned;    /* by start */
	address_vec rseq_starts;

	struct known_traps known_traps;
	size_t added_ways_in;
};

/* A unit outside all ranges. */
struct stray {
	uint64_t addr;
	struct body *body;
};

static inline const struct body *body_of(const struct unit *unit)
{
	return (const struct body *)unit;
}

static inline uint64_t body_end(const struct body *body)
{
	return body->unit.addr + body->unit.size;
}

static inline bool body_holds(const struct body *body, uint64_t addr)
{
	return addr - body->unit.addr < body->unit.size;
}

static inline uint64_t step_addr(const struct body *body, const struct step *step)
{
	return body->unit.addr + step->offset;
}

static inline bool step_is_reached(const struct step *step)
{
	return step->flags & STEP_REACHED;
}

static inline bool body_is_opaque_at(const struct body *body, const struct step *step)
{
	return body->is_opaque && step_addr(body, step) >= body->opaque_from;
}

static inline bool kind_is_branch(unsigned kind)
{
	return kind == INSTRUCTION_JUMP || kind == INSTRUCTION_BRANCH || kind == INSTRUCTION_LOOP;
}

static inline bool kind_is_call(unsigned kind)
{
	return kind == INSTRUCTION_CALL || kind == INSTRUCTION_CALL_INDIRECT;
}

static inline bool kind_goes_on(unsigned kind)
{
	return kind != INSTRUCTION_RETURN && kind != INSTRUCTION_JUMP &&
	       kind != INSTRUCTION_JUMP_INDIRECT && kind != INSTRUCTION_HALT;
}

/* code.c */
struct body *code_listed_range(struct code *code, const struct code_range *range);
const struct code_range *code_range_after(const struct code *code, uint64_t addr); /* or NULL */
uint64_t code_next_unit(const struct code *code, uint64_t addr); /* the first start from addr on */
uint64_t code_skip_padding(struct code *code, uint64_t addr);    /* stops at the next unit */

/* listing.c. The first fills in the steps, so that one starts at each of the sorted addresses. */
void listing_make(struct body *body, const address_vec *starts);
struct step *listing_step_over(const struct body *body, uint64_t addr); /* NULL outside the unit */
struct step *listing_step_at(const struct body *body, uint64_t addr);   /* that starts there */
void listing_mark(struct body *body, uint64_t addr,
                  uint16_t flags); /* that step, if there is one */
struct instruction listing_decode(const struct body *body, const struct step *step);
uint64_t listing_stray_size(struct code *code, uint64_t addr);

/* flow.c: sets the flags of the steps, and the unit's problem if it has one. */
void flow_analyse(struct code *code, struct body *body);

/* padding.c. `trailing_end` is the end of the padding after the unit that nothing refers to. */
uint64_t padding_trailing_end(struct code *code, const struct body *body);
void padding_find_dead(struct code *code, struct body *body, uint64_t trailing_end);

/* unknown.c */
bool unknown_may_be_data(const struct code *code, const struct body *body);
void unknown_allow_for(const struct code *code, struct body *body);

/* exits.c */
void exits_find(struct code *code, struct body *body);
bool exits_plt_jump(struct code *code, uint64_t addr, struct instruction *jump);
bool exits_plt_slot(struct code *code, uint64_t addr, uint64_t *slot);

/* ---- A port supplies the rest ---- */

/* Why a step can be in no window, whatever else is probed; or NULL. */
const char *plan_why_fixed(const struct body *body, const struct step *step);

/* Fills in the code's references, tables, pinned spans and rseq starts. */
void references_scan(struct code *code);

/* Whether the relocation fills a slot of the GOT. */
bool references_is_slot(const struct relocation *relocation);

/* Appends what leads into the span. Jumps within one range, and to its start, are left out. */
void references_into(struct code *code, const struct body *body, struct span span,
                     reference_vec *out);

enum reference_truth {
	REFERENCE_FALSE,
	REFERENCE_DOUBTFUL,
	REFERENCE_TRUE
};

/* Decodes the source of a guessed reference, and may correct its target. */
enum reference_truth reference_check(struct code *code, struct reference *reference);

/* Appends base plus each 32-bit entry of a table, for as long as that is code. */
void references_read_table(struct code *code, uint64_t table, uint64_t base, address_vec *out);

enum indirect_kind {
	INDIRECT_POINTER,  /* to an address that was taken whole somewhere */
	INDIRECT_TABLE,    /* by a table, whose entries are appended if it can be told which */
	INDIRECT_COMPUTED, /* by arithmetic */
	INDIRECT_UNCLEAR,
};

/* Works out where an indirect jump or call gets its target. */
enum indirect_kind indirect_examine(struct code *code, const struct body *body,
                                    const struct step *step, address_vec *targets);

/* Whether the address in the step's operand is read from, by it or soon after. */
bool indirect_reads_operand(const struct body *body, const struct step *step);

/* Idioms are runs of instructions that mean more than they say. A thunk is one that stands for an
 * indirect jump to `operand`; nonsense is what no compiler would emit, and so suggests data. */
void idioms_mark(struct code *code, struct body *body);
bool idioms_is_thunk(struct code *code, uint64_t addr, struct site_operand *operand);
bool idioms_is_thunk_return(const struct body *body, const struct step *step);
bool idioms_is_nonsense(const struct code *code, const struct body *body, const struct step *step);
bool idioms_takes_own_address(const struct body *body, const struct step *step); /* by a call */
bool idioms_calls_through_stack(const struct body *body, const struct step *step);

void go_mark(struct code *code, struct body *body); /* of a Go function, once the rest is marked */
bool go_on_goroutine(struct code *code, const struct body *body);
