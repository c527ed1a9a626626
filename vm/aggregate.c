/* Aggregating into the worker's own table. */
#include "vm/pack.h"

struct wanted {
	const uint64_t *key;
	uint32_t hash, aggregation, key_size;
	uint64_t size; /* of its entry */
};

/* NULL if the table is full. */
static __attribute__((noinline)) struct vm_entry *
add_entry(struct vm_machine *vm, struct vm_table *table, struct wanted wanted)
{
	uint32_t *head = &table->heads[wanted.hash & vm->last_head], used = VM_READ(table->used);
	uint64_t at = (uint64_t)vm_table_start(vm->table_size) + used;

	vm->has_used_room = true;
	if (used % 8 || at + wanted.size > vm->table_size)
		return NULL;
	struct vm_entry *entry = (struct vm_entry *)((uint8_t *)table + at);

	*entry =
	        (struct vm_entry){VM_READ(*head), wanted.hash, wanted.aggregation, wanted.key_size};
	vm_move(entry->words, wanted.key, wanted.key_size);
	vm_zero(entry->words + wanted.key_size / 8, wanted.size - sizeof(*entry) - wanted.key_size);
	VM_WRITE(table->used, used + (uint32_t)wanted.size);
	VM_WRITE(*head, (uint32_t)at);
	return entry;
}

static inline struct vm_entry *find_entry(struct vm_machine *vm, struct vm_table *table,
                                          struct wanted wanted)
{
	uint32_t size = vm->table_size, above = size;
	uint32_t at = VM_READ(table->heads[wanted.hash & vm->last_head]);

	/* Each link must lead to a lower offset, so the walk ends even if the chain is damaged. */
	while (likely(at && at < above && at % 8 == 0 && at + sizeof(struct vm_entry) <= size)) {
		struct vm_entry *entry = (struct vm_entry *)((uint8_t *)table + at);

		if (likely(entry->hash == wanted.hash && entry->aggregation == wanted.aggregation &&
		           at + wanted.size <= size &&
		           vm_same_words(entry->words, wanted.key, wanted.key_size)))
			return entry;
		above = at;
		at = VM_READ(entry->next);
	}
	return add_entry(vm, table, wanted);
}

/* The reader switches tables and then looks at `writing`; we do the same in the other order, with a
 * fence between, so at least one sees what the other did. Returns the worker's `table`. */
static inline uint32_t begin_writing(struct vm_worker *worker)
{
	(void)__atomic_exchange_n(&worker->writing, VM_CHOOSING_TABLE, __ATOMIC_SEQ_CST);
	uint32_t table = __atomic_load_n(&worker->table, __ATOMIC_SEQ_CST);

	VM_WRITE(worker->writing, VM_WRITING_TABLE + table % 2);
	return table;
}

/* Whether the same values will always make the same key. Literals and probes' names never change.
 */
static inline bool stands_for_itself(const struct vm_tuple *tuple, const uint64_t *values)
{
	for (uint32_t i = 0; i < tuple->count; i++)
		if (tuple->fields[i].kind != VM_FIELD_INTEGER &&
		    VM_REGION_OF(values[i]) > VM_REGION_PROBES)
			return false;
	return true;
}

/* `shortcut` is the place for this key's, or NULL. */
static __attribute__((noinline)) bool search_and_add(struct vm_machine *vm, uint32_t index,
                                                     const uint64_t *operands,
                                                     struct vm_shortcut *shortcut)
{
	const struct vm_aggregation *aggregation = &vm->aggregations[index];
	const struct vm_tuple *tuple = vm_program_at(vm->program, aggregation->tuple);
	uint64_t *key = (uint64_t *)vm_worker_at(vm, vm->program->key);
	uint32_t key_size = 0, count = tuple->count;

	if (!vm_pack(vm, tuple, operands, (uint8_t *)key, &key_size)) {
		VM_WRITE(vm->worker->writing, 0); /* a shortcut may have begun */
		return false;
	}
	struct wanted wanted = {key, vm_hash(key, key_size, index), index, key_size,
	                        sizeof(struct vm_entry) + key_size +
	                                (uint64_t)aggregation->shape.words * 8};
	uint32_t table = begin_writing(vm->worker);
	struct vm_entry *entry = find_entry(vm, vm->tables[table % 2], wanted);
	uint64_t *data = entry ? entry->words + key_size / 8 : NULL;

	if (likely(data))
		aggregation_add(&aggregation->shape, data, (int64_t)operands[count],
		                operands[count + 1]);
	else
		vm_count_drop(vm, VM_DROP_AGGREGATION);
	VM_WRITE(vm->worker->writing, 0);
	if (shortcut && stands_for_itself(tuple, operands))
		*shortcut = (struct vm_shortcut){
		        {count ? operands[0] : 0, count > 1 ? operands[1] : 0}, index, table, data};
	return true;
}

/* The commonest functions are inline, and the rest a call. */
static inline __attribute__((always_inline)) void add(const struct aggregation_shape *shape,
                                                      uint64_t *data, const uint64_t *operands)
{
	if (shape->function == AGGREGATE_COUNT)
		data[0]++;
	else if (shape->function == AGGREGATE_QUANTIZE)
		data[quantize_bucket((int64_t)operands[0])] += operands[1];
	else
		aggregation_add(shape, data, (int64_t)operands[0], operands[1]);
}

static inline __attribute__((always_inline)) bool
add_by_shortcut(struct vm_machine *vm, uint32_t index, const uint64_t *operands, uint32_t count)
{
	const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t first = count ? operands[0] : 0, second = count > 1 ? operands[1] : 0;
	struct vm_shortcut *shortcut =
	        &vm->shortcuts[(((first + second * golden) * golden >> (64 - VM_SHORTCUT_BITS)) +
	                        index) %
	                       ARRAY_SIZE(vm->shortcuts)];
	struct vm_worker *worker = vm->worker;

	if (shortcut->keys[0] != first || (count > 1 && shortcut->keys[1] != second) ||
	    shortcut->aggregation != index || !shortcut->data ||
	    unlikely(begin_writing(worker) != shortcut->table))
		return search_and_add(vm, index, operands, shortcut);
	add(&vm->aggregations[index].shape, shortcut->data, operands + count);
	VM_WRITE(worker->writing, 0);
	return true;
}

__attribute__((hot)) bool vm_aggregate(struct vm_machine *vm, uint32_t index,
                                       const uint64_t *operands, uint32_t count)
{
	uint32_t keys = count - 2;

	if (keys == 1)
		return add_by_shortcut(vm, index, operands, 1);
	if (keys == 0)
		return add_by_shortcut(vm, index, operands, 0);
	return keys == 2 ? add_by_shortcut(vm, index, operands, 2)
	                 : search_and_add(vm, index, operands, NULL);
}
