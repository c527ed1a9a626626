/* Associative arrays, laid out and changed as vm/array.c tells. Nothing waits for anything, so a
 * firing may interrupt another that is in the middle of a change. */
#pragma once
#include "d/bpf/runtime/routine.h"

#define NO_CELL VM_BUCKET_CELLS
#define ONE_CHANGE (UINT64_C(1) << 32)

INLINE const struct vm_array *searched_array(const struct kernel_worker *w)
{
	return at(w->loops.search.array);
}

INLINE struct vm_bucket *searched_bucket(const struct kernel_worker *w)
{
	return aligned_at(w->loops.search.bucket);
}

INLINE uint32_t *cell_hash(const struct kernel_worker *w, uint64_t cell)
{
	return &searched_bucket(w)->hashes[masked(cell, VM_BUCKET_CELLS - 1)];
}

INLINE uint64_t cell_key(const struct kernel_worker *w, uint64_t cell)
{
	const struct vm_array *array = searched_array(w);

	return array->keys + (w->loops.search.first_cell + cell) * array->key_size;
}

INLINE uint64_t cell_value(const struct kernel_worker *w, uint64_t cell)
{
	const struct vm_array *array = searched_array(w);

	return array->values + (w->loops.search.first_cell + cell) * array->value_size;
}

/* A handle has the size of a packed key in its high half, and its temporary in the low one. */
ROUTINE begin_search(uint64_t worker, uint64_t handle, uint64_t array)
{
	struct kernel_worker *w = worker_at(worker);
	__auto_type search = &w->loops.search;

	search->array = layout.program_at + layout.program.arrays + array * sizeof(struct vm_array);
	search->key = temporary_at(w, (uint32_t)handle);
	search->size = MIN_OF(handle >> 32, searched_array(w)->key_size);
	search->hash = hash_key(w, search->key, search->size, 0);
	uint64_t index = search->hash & (searched_array(w)->bucket_count - 1);

	search->bucket = searched_array(w)->buckets + index * sizeof(struct vm_bucket);
	search->first_cell = index * VM_BUCKET_CELLS;
	search->claimed = NO_CELL;
	return 0;
}

INLINE void start_over(struct kernel_worker *w)
{
	__auto_type search = &w->loops.search;

	search->state = SHARED(searched_bucket(w)->state);
	search->unchecked = (uint32_t)search->state;
	search->compared = 0;
	search->cell = NO_CELL;
}

/* Compares one word of the first live cell that has not been ruled out. */
STEP(check_cell)
{
	__auto_type search = &w->loops.search;

	if (search->unchecked) {
		uint64_t rest = search->unchecked & (search->unchecked - 1);
		uint64_t cell = bit_length(search->unchecked ^ rest) - 1;

		if (*cell_hash(w, cell) != search->hash ||
		    *word_at(cell_key(w, cell) + search->compared) !=
		            *word_at(search->key + search->compared)) {
			search->unchecked = rest;
			search->compared = 0;
			return false;
		}
		search->compared += 8;
		if (search->compared < search->size)
			return false;
		search->cell = cell;
	}
	barrier();
	if (SHARED(searched_bucket(w)->state) == search->state)
		return true;
	start_over(w);
	return false;
}

ROUTINE find_cell(uint64_t worker)
{
	struct kernel_worker *w = worker_at(worker);

	start_over(w);
	repeat(w, MANY_TRIES, check_cell);
	return w->loops.search.cell;
}

/* Cells are taken in rotation, so that one just deleted is the last to be used again. */
STEP(claim_cell)
{
	uint64_t cell = (w->loops.search.state / ONE_CHANGE / 2 + round) % VM_BUCKET_CELLS;
	uint32_t *claimed = &searched_bucket(w)->claimed, bit = 1U << cell;

	if (SHARED(*claimed) & bit || __sync_fetch_and_or(claimed, bit) & bit)
		return false;
	w->loops.search.claimed = cell;
	return true;
}

INLINE void release_cell(const struct kernel_worker *w, uint64_t cell)
{
	__sync_fetch_and_and(&searched_bucket(w)->claimed, ~(1U << cell));
}

INLINE bool flip_cell(const struct kernel_worker *w, uint64_t cell)
{
	uint64_t state = w->loops.search.state;

	return __sync_val_compare_and_swap(&searched_bucket(w)->state, state,
	                                   (state ^ 1U << cell) + ONE_CHANGE) == state;
}

ROUTINE find_element(uint64_t worker, uint64_t handle, uint64_t array)
{
	begin_search(worker, handle, array);
	uint64_t cell = find_cell(worker);

	return cell == NO_CELL
	               ? VM_ADDRESS(VM_REGION_PROGRAM, layout.program.zeroes)
	               : VM_ADDRESS(VM_REGION_ELEMENTS, cell_value(worker_at(worker), cell));
}

STEP(try_insert)
{
	__auto_type search = &w->loops.search;

	if (!flip_cell(w, search->claimed))
		return find_cell(w->offset) != NO_CELL;
	search->cell = search->claimed;
	return true;
}

INLINE void insert(struct kernel_worker *w)
{
	__auto_type search = &w->loops.search;

	repeat(w, VM_BUCKET_CELLS, claim_cell);
	if (search->claimed == NO_CELL)
		return;
	*cell_hash(w, search->claimed) = search->hash;
	move(cell_key(w, search->claimed), search->key, search->size);
	zero(layout.program.elements + cell_value(w, search->claimed),
	     searched_array(w)->value_size);
	repeat(w, MANY_TRIES, try_insert);
	if (search->cell != search->claimed)
		release_cell(w, search->claimed);
}

ROUTINE make_element(uint64_t worker, uint64_t handle, uint64_t array)
{
	struct kernel_worker *w = worker_at(worker);

	begin_search(worker, handle, array);
	if (find_cell(worker) == NO_CELL)
		insert(w);
	if (w->loops.search.cell != NO_CELL)
		return VM_ADDRESS(VM_REGION_ELEMENTS, cell_value(w, w->loops.search.cell));
	w->common.drops[VM_DROP_VARIABLE]++;
	zero(temporary_at(w, layout.program.spare), searched_array(w)->value_size);
	return VM_ADDRESS(VM_REGION_TEMPORARY, layout.program.spare);
}

STEP(try_delete)
{
	uint64_t cell = find_cell(w->offset);

	if (cell == NO_CELL)
		return true;
	if (!flip_cell(w, cell))
		return false;
	release_cell(w, cell);
	return true;
}

ROUTINE delete_element(uint64_t worker, uint64_t handle, uint64_t array)
{
	begin_search(worker, handle, array);
	repeat(worker_at(worker), MANY_TRIES, try_delete);
	return 0;
}
