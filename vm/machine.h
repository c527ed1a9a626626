/* The state of a firing, and what the machine's files offer each other. Outside vm/, it is for
 * machine code, and for a host that keeps a machine from one firing to the next.
 * A function that returns false has set the fault, and the clause ends. */
#pragma once
#include "base/macros.h"
#include "vm/native.h"
#include "vm/vm.h"

struct vm_span {
	uint8_t *bytes;
	uint32_t size;
};

struct vm_text {
	const char *chars;
	uint32_t length;
};

#define VM_ERROR_ARGUMENTS 6
#define VM_GIVEN_ARGUMENTS 10
#define VM_CLOCKS 3
#define VM_SHORTCUT_BITS 6

/* Where an aggregation's data was last found, for a key of at most two values that stand for
 * themselves. It saves packing and searching until the reader switches tables. */
struct vm_shortcut {
	uint64_t keys[2];
	uint32_t aggregation, table; /* the second is as in struct vm_worker */
	uint64_t *data;              /* NULL in one that is not in use */
};

struct vm_machine {
	struct vm_context *context;
	const struct vm_program *program;
	struct vm_worker *worker;
	struct vm_span regions[VM_REGION_COUNT];
	const struct vm_instruction *code;
	const struct vm_aggregation *aggregations;
	struct vm_table *tables[2];
	uint32_t table_size, last_head, clause_count;
	const uint32_t *shared_phase;
	enum vm_phase phase;

	const struct vm_native *native; /* or NULL */
	struct {                        /* what its code calls */
		bool (*variable)(struct vm_machine *vm, enum vm_variable variable, uint64_t *index);
		bool (*aggregate)(struct vm_machine *vm, uint32_t index, const uint64_t *operands,
		                  uint32_t count);
		/* Interprets one instruction, whose operands end just before `end`. */
		bool (*step)(struct vm_machine *vm, uint32_t index, uint64_t *end);
	} routines;

	const struct vm_probe *probe;

	/* Each clock is read once, so all the clauses of a firing see the same time. */
	uint32_t clocks_read;
	uint64_t clocks[VM_CLOCKS];

	/* A host may put the first arguments here before each firing, and is not asked for them. */
	uint32_t given_count;
	uint64_t given[VM_GIVEN_ARGUMENTS];

	bool has_token;     /* strtok() has been given a string */
	bool has_used_room; /* in the worker's ring or table, since the host last cleared this */

	/* The clause that is running. */
	uint32_t record_size;
	bool speculating, exiting;
	uint32_t exit_status;
	uint64_t speculation;
	enum vm_fault fault;
	uint64_t fault_value, fault_instruction;
	const uint64_t *error_arguments; /* set while ERROR fires */

	struct vm_shortcut shortcuts[1 << VM_SHORTCUT_BITS];
};

/* vm_fire in two parts, so that a thread can fire many times for one preparation. Only the
 * context's thread may change in between, with vm_set_thread. `native` may be NULL. A `timestamp`
 * of 0 leaves that variable to the host. */
void vm_prepare(struct vm_machine *vm, struct vm_context *context, const struct vm_native *native);
void vm_set_thread(struct vm_machine *vm, struct vm_thread *thread);
void vm_fire_prepared(struct vm_machine *vm, uint32_t probe, uint64_t timestamp);

typedef uint64_t __attribute__((may_alias, aligned(1))) vm_word;

static inline bool vm_fail(struct vm_machine *vm, enum vm_fault fault, uint64_t value)
{
	vm->fault = fault;
	vm->fault_value = value;
	return false;
}

static inline uint8_t *vm_worker_at(const struct vm_machine *vm, uint32_t offset)
{
	return (uint8_t *)vm->worker + offset;
}

static inline uint8_t *vm_temporary(const struct vm_machine *vm, uint32_t offset)
{
	return vm->regions[VM_REGION_TEMPORARY].bytes + offset;
}

static inline bool vm_is_own(uint64_t address)
{
	return VM_REGION_OF(address) < VM_REGION_COUNT;
}

/* The script's own memory from address to the end of its region; empty if there is none. */
static inline struct vm_span vm_own_span(const struct vm_machine *vm, uint64_t address)
{
	uint32_t offset = (uint32_t)address;

	if (!vm_is_own(address) || offset >= vm->regions[VM_REGION_OF(address)].size)
		return (struct vm_span){NULL, 0};
	const struct vm_span *region = &vm->regions[VM_REGION_OF(address)];

	return (struct vm_span){region->bytes + offset, region->size - offset};
}

/* 0 if the word has no zero byte. Otherwise its lowest bit is the top one of the first such byte.
 */
static inline uint64_t vm_zero_bytes(uint64_t word)
{
	const uint64_t ones = UINT64_C(0x0101010101010101);

	return (word - ones) & ~word & ones << 7;
}

static inline void vm_count_drop(struct vm_machine *vm, enum vm_drop drop)
{
	VM_WRITE(vm->worker->drops[drop], vm->worker->drops[drop] + 1);
}

static inline uint32_t vm_hash(const uint64_t *words, uint32_t size, uint64_t hash)
{
	for (uint32_t i = 0; i < size / 8; i++) {
		hash = (hash ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
		hash ^= hash >> 32;
	}
	return (uint32_t)(hash * UINT64_C(0xbf58476d1ce4e5b9) >> 32);
}

static inline bool vm_same_words(const uint64_t *a, const uint64_t *b, uint32_t size)
{
	for (uint32_t i = 0; i < size / 8; i++)
		if (a[i] != b[i])
			return false;
	return true;
}

/* memory.c */
void vm_move(void *to, const void *from, size_t size);
void vm_zero(void *to, size_t size);
uint8_t *vm_writable(struct vm_machine *vm, uint64_t address, uint64_t size); /* or NULL */
bool vm_read(struct vm_machine *vm, uint64_t address, void *out, uint64_t size);
bool vm_copy(struct vm_machine *vm, uint64_t from, uint64_t to, uint32_t size);
bool vm_update(struct vm_machine *vm, const struct vm_instruction *instruction, uint64_t address,
               uint64_t *value);
bool vm_text(struct vm_machine *vm, uint64_t address, struct vm_text *text);
bool vm_read_string(struct vm_machine *vm, uint64_t address, char *out, uint32_t limit);
bool vm_load_string(struct vm_machine *vm, enum vm_string_style style, uint64_t *address);
bool vm_store_string(struct vm_machine *vm, const struct vm_instruction *instruction,
                     uint64_t string, uint64_t address);

/* array.c. A handle names a packed key: the high half is its size, and the low half is its offset
 * among the temporaries. */
bool vm_array_key(struct vm_machine *vm, const struct vm_array *array, const uint64_t *keys,
                  uint32_t temporary, uint64_t *handle);
uint64_t vm_array_element(struct vm_machine *vm, const struct vm_array *array, uint64_t handle,
                          bool create);
void vm_array_delete(struct vm_machine *vm, const struct vm_array *array, uint64_t handle);

/* aggregate.c */
bool vm_aggregate(struct vm_machine *vm, uint32_t index, const uint64_t *operands, uint32_t count);

/* record.c */
bool vm_record_action(struct vm_machine *vm, uint32_t action, const struct vm_tuple *tuple,
                      const uint64_t *values);
void vm_record_finish(struct vm_machine *vm, uint32_t clause);
void vm_record_fault(struct vm_machine *vm, uint32_t clause);
uint64_t vm_speculation_begin(struct vm_machine *vm);
bool vm_speculation_enter(struct vm_machine *vm, uint64_t id);
bool vm_speculation_end(struct vm_machine *vm, uint64_t id, bool commit);

/* subroutines.c and strings.c */
struct vm_call {
	enum vm_subroutine subroutine;
	const uint64_t *arguments;
	uint32_t count;
	char *out;       /* room for the result, if it is more than a word */
	uint64_t result; /* starts as the address of out */
};

bool vm_call(struct vm_machine *vm, struct vm_call *call);
bool vm_call_on_string(struct vm_machine *vm, struct vm_call *call);
bool vm_compare_strings(struct vm_machine *vm, uint64_t left, uint64_t right, bool null_is_empty,
                        uint64_t *order);

/* Sets a call's result to the text, cut to the size of a string. */
void vm_return_text(const struct vm_machine *vm, struct vm_call *call, const char *chars,
                    uint32_t length);
