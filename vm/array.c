/* Associative arrays, shared by all threads. A key's hash picks a bucket of cells. A thread claims
 * a cell, fills it, and makes it live with one compare-and-swap, which fails if the bucket has
 * changed since the thread looked there for the key. A thread that dies midway leaks its cell. */
#include "vm/pack.h"

#define NO_CELL VM_BUCKET_CELLS
#define ONE_CHANGE (UINT64_C(1) << 32)

struct search {
	const struct vm_array *array;
	const uint64_t *key;
	uint32_t key_size, hash;
	struct vm_bucket *bucket;
	uint32_t first_cell;
	uint8_t *keys;
	uint64_t state; /* of the bucket, when it was last searched */
};

bool vm_array_key(struct vm_machine *vm, const struct vm_array *array, const uint64_t *keys,
                  uint32_t temporary, uint64_t *handle)
{
	uint8_t *out = vm_temporary(vm, temporary);
	uint32_t size = 0;

	if (array->per_thread) {
		*(vm_word *)out = vm->context->thread->facts.serial;
		size = 8;
	}
	if (!vm_pack(vm, vm_program_at(vm->program, array->tuple), keys, out, &size))
		return false;
	*handle = (uint64_t)size << 32 | temporary;
	return true;
}

/* A handle may have been kept among the temporaries, so it is checked like any shared word. */
static bool begin_search(struct vm_machine *vm, const struct vm_array *array, uint64_t handle,
                         struct search *search)
{
	uint8_t *shared = (uint8_t *)vm->context->shared;
	uint32_t offset = (uint32_t)handle, size = (uint32_t)(handle >> 32);

	if (offset % 8 || size > array->key_size ||
	    (uint64_t)offset + size > vm->program->temporaries_size)
		return false;
	search->array = array;
	search->key = (const uint64_t *)vm_temporary(vm, offset);
	search->key_size = size;
	search->hash = vm_hash(search->key, size, 0);
	uint32_t index = search->hash & (array->bucket_count - 1);

	search->bucket = (struct vm_bucket *)(shared + array->buckets) + index;
	search->first_cell = index * VM_BUCKET_CELLS;
	search->keys = shared + array->keys + (size_t)search->first_cell * array->key_size;
	return true;
}

static uint64_t *cell_key(const struct search *search, uint32_t cell)
{
	return (uint64_t *)(search->keys + (size_t)cell * search->array->key_size);
}

static uint32_t cell_value(const struct search *search, uint32_t cell)
{
	return search->array->values + (search->first_cell + cell) * search->array->value_size;
}

/* No packed key is a prefix of another, so comparing only the wanted key's length is enough. */
static uint32_t find_cell(struct search *search)
{
	uint32_t found;

	do {
		search->state = VM_READ(search->bucket->state);
		found = NO_CELL;
		for (uint32_t live = (uint32_t)search->state; live; live &= live - 1) {
			uint32_t cell = (uint32_t)__builtin_ctz(live);

			if (search->bucket->hashes[cell] == search->hash &&
			    vm_same_words(cell_key(search, cell), search->key, search->key_size)) {
				found = cell;
				break;
			}
		}
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
	} while (VM_READ(search->bucket->state) != search->state);
	return found;
}

/* Cells are taken in rotation, so that one just deleted is the last to be used again: a thread
 * that still holds its address then harms no other key. */
static uint32_t claim_cell(const struct search *search)
{
	uint32_t start = (uint32_t)(search->state / ONE_CHANGE / 2);

	for (uint32_t i = 0; i < VM_BUCKET_CELLS; i++) {
		uint32_t cell = (start + i) % VM_BUCKET_CELLS, bit = 1U << cell;

		if (!(VM_READ(search->bucket->claimed) & bit) &&
		    !(__atomic_fetch_or(&search->bucket->claimed, bit, __ATOMIC_ACQ_REL) & bit))
			return cell;
	}
	return NO_CELL;
}

static void release_cell(const struct search *search, uint32_t cell)
{
	__atomic_fetch_and(&search->bucket->claimed, ~(1U << cell), __ATOMIC_RELEASE);
}

static bool flip_cell(struct search *search, uint32_t cell)
{
	uint64_t changed = (search->state ^ 1U << cell) + ONE_CHANGE;

	return __atomic_compare_exchange_n(&search->bucket->state, &search->state, changed, false,
	                                   __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

static uint32_t insert(struct vm_machine *vm, struct search *search)
{
	uint32_t cell = claim_cell(search);

	if (cell == NO_CELL)
		return NO_CELL;
	search->bucket->hashes[cell] = search->hash;
	vm_move(cell_key(search, cell), search->key, search->key_size);
	vm_zero(vm->regions[VM_REGION_ELEMENTS].bytes + cell_value(search, cell),
	        search->array->value_size);
	while (!flip_cell(search, cell)) {
		uint32_t rival = find_cell(search);

		if (rival != NO_CELL) {
			release_cell(search, cell);
			return rival;
		}
	}
	return cell;
}

uint64_t vm_array_element(struct vm_machine *vm, const struct vm_array *array, uint64_t handle,
                          bool create)
{
	struct search search;

	if (begin_search(vm, array, handle, &search)) {
		uint32_t cell = find_cell(&search);

		if (cell == NO_CELL && create)
			cell = insert(vm, &search);
		if (cell != NO_CELL)
			return VM_ADDRESS(VM_REGION_ELEMENTS, cell_value(&search, cell));
	}
	if (!create)
		return VM_ADDRESS(VM_REGION_PROGRAM, vm->program->zeroes);
	vm_count_drop(vm, VM_DROP_VARIABLE);
	vm_zero(vm_temporary(vm, vm->program->spare), array->value_size);
	return VM_ADDRESS(VM_REGION_TEMPORARY, vm->program->spare);
}

void vm_array_delete(struct vm_machine *vm, const struct vm_array *array, uint64_t handle)
{
	struct search search;

	if (!begin_search(vm, array, handle, &search))
		return;
	for (uint32_t cell = find_cell(&search); cell != NO_CELL; cell = find_cell(&search)) {
		if (flip_cell(&search, cell)) {
			release_cell(&search, cell);
			return;
		}
	}
}
