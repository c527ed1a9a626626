/* Private to vm/: the state of one firing, and what the machine's files offer each other.
 * A function that returns false has set the fault, and the clause ends. */
#pragma once
#include "base/macros.h"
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
#define VM_CLOCKS 3

struct vm_machine {
	struct vm_context *context;
	const struct vm_program *program;
	struct vm_worker *worker;
	struct vm_span regions[VM_REGION_COUNT];
	const struct vm_probe *probe;

	/* Each clock is read once, so all the clauses of a firing see the same time. */
	uint32_t clocks_read;
	uint64_t clocks[VM_CLOCKS];

	bool has_token; /* strtok() has been given a string */

	/* The clause that is running. */
	uint32_t record_size;
	bool speculating, exiting;
	uint32_t exit_status;
	uint64_t speculation;
	enum vm_fault fault;
	uint64_t fault_value, fault_instruction;
	const uint64_t *error_arguments; /* set while ERROR fires */
};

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

/* Packs values at out + *size, which is aligned to 8, and adds to *size. */
bool vm_pack(struct vm_machine *vm, const struct vm_tuple *tuple, const uint64_t *values,
             uint8_t *out, uint32_t *size);

/* array.c. A handle names a packed key: the high half is its size, and the low half is its offset
 * among the temporaries. */
bool vm_array_key(struct vm_machine *vm, const struct vm_array *array, const uint64_t *keys,
                  uint32_t temporary, uint64_t *handle);
uint64_t vm_array_element(struct vm_machine *vm, const struct vm_array *array, uint64_t handle,
                          bool create);
void vm_array_delete(struct vm_machine *vm, const struct vm_array *array, uint64_t handle);

/* aggregate.c */
bool vm_aggregate(struct vm_machine *vm, uint32_t index, const uint64_t *operands);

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
