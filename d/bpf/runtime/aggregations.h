/* Aggregating into the worker's own table. Its heads and links are offsets into the whole memory,
 * which the daemon does not mind: it reads only the entries. */
#pragma once
#include "d/bpf/runtime/routine.h"

/* The hash of an aggregation with no keys is its number, so that a clause can look by itself. */
INLINE uint32_t *head_for(const struct kernel_worker *w, uint64_t hash)
{
	return at(w->table + offsetof(struct vm_table, heads) + 4 * (hash & w->last_head));
}

STEP(check_entry)
{
	__auto_type chain = &w->loops.chain;
	const struct vm_entry *entry = at(chain->entry);

	if (!chain->entry ||
	    (entry->hash == chain->hash && entry->aggregation == chain->aggregation &&
	     entry->key_size == chain->size &&
	     count_same_words(w->offset, chain->entry + sizeof(*entry), chain->key,
	                      chain->size / 8) == chain->size / 8))
		return true;
	chain->entry = entry->next;
	return false;
}

/* Returns the offset of the data for the key that has been packed, or 0 if the table is full. */
ROUTINE find_data(uint64_t worker, uint64_t aggregation, uint64_t words)
{
	struct kernel_worker *w = worker_at(worker);
	__auto_type chain = &w->loops.chain;

	chain->aggregation = aggregation;
	chain->key = in_worker(w, layout.program.key);
	chain->size = w->packed - chain->key;
	chain->hash = chain->size ? hash_key(w, chain->key, chain->size, aggregation) : aggregation;
	chain->entry = *head_for(w, chain->hash);
	repeat(w, MANY_TRIES, check_entry);
	if (chain->entry)
		return chain->entry + sizeof(struct vm_entry) + chain->size;

	struct vm_table *table = at(w->table);
	uint64_t start = w->table + w->table_start + table->used;
	uint64_t data = start + sizeof(struct vm_entry) + chain->size;

	if (data + 8 * words > w->table + w->table_size) {
		w->common.drops[VM_DROP_AGGREGATION]++;
		return 0;
	}
	*(struct vm_entry *)at(start) =
	        (struct vm_entry){*head_for(w, chain->hash), chain->hash, aggregation, chain->size};
	move(start + sizeof(struct vm_entry), chain->key, chain->size);
	zero(data, 8 * words);
	table->used += data + 8 * words - start;
	*head_for(w, chain->hash) = start;
	return data;
}

ROUTINE keep_extreme(uint64_t data, uint64_t value, uint64_t function)
{
	aggregation_keep_extreme(function, at(data), (int64_t)value);
	return 0;
}

/* BPF cannot multiply to 128 bits, so the square is made of halves. */
ROUTINE add_square(uint64_t data, uint64_t value)
{
	uint64_t *words = at(data), size = aggregation_magnitude((int64_t)value);
	uint64_t low = (uint32_t)size, high = size >> 32, middle = low * high, square = size * size;

	words[0]++;
	words[1] += value;
	words[2] += square;
	words[3] += high * high + (middle >> 31) + (square < low * low) + (words[2] < square);
	return 0;
}

/* ---- The buckets of histograms ---- */

ROUTINE power_bucket(uint64_t value)
{
	uint64_t bits = bit_length(aggregation_magnitude((int64_t)value));

	if ((int64_t)value >= 0)
		return QUANTIZE_ZERO + bits;
	return bits > QUANTIZE_ZERO ? 0 : QUANTIZE_ZERO - bits;
}

INLINE const struct aggregation_shape *shape_of(uint64_t aggregation)
{
	const struct vm_aggregation *described =
	        at(layout.program_at + layout.program.aggregations +
	           aggregation * sizeof(struct vm_aggregation));

	return &described->shape;
}

ROUTINE linear_bucket(uint64_t value, uint64_t aggregation)
{
	return lquantize_bucket(shape_of(aggregation), (int64_t)value);
}

/* `value` is the size, `end` is the factor to the power of the round, and `at` is the distance from
 * the middle bucket. */
STEP(pass_magnitude)
{
	const struct aggregation_shape *shape = shape_of(w->loops.extra);
	uint64_t size = w->loops.value, top = w->loops.end * shape->factor;
	uint64_t steps = shape->steps, skipped = steps / shape->factor;

	if (round >= shape->low) {
		if (size < w->loops.end)
			return true;
		w->loops.at += round == shape->low;
		if (size < top) {
			w->loops.at += (top >= steps ? size / (top / steps) : size * steps / top) -
			               skipped;
			return true;
		}
		w->loops.at += steps - skipped;
	}
	w->loops.end = top;
	return false;
}

ROUTINE logarithmic_bucket(uint64_t worker, uint64_t value, uint64_t aggregation)
{
	struct kernel_worker *w = worker_at(worker);
	const struct aggregation_shape *shape = shape_of(aggregation);

	w->loops.extra = aggregation;
	w->loops.value = aggregation_magnitude((int64_t)value);
	w->loops.end = 1;
	w->loops.at = 0;
	repeat(w, shape->high + 1, pass_magnitude);
	return (int64_t)value < 0 ? shape->words / 2 - w->loops.at : shape->words / 2 + w->loops.at;
}
