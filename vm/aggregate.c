/* Aggregating into the worker's own table. */
#include "vm/machine.h"

/* Returns the data of the entry with the same aggregation and key as `wanted`, adding that entry if
 * it is missing. NULL if the table is full. */
static uint64_t *find_data(struct vm_table *table, uint32_t table_size,
                           const struct vm_entry *wanted, const uint64_t *key, uint32_t words)
{
	uint32_t *head = &table->heads[wanted->hash & (vm_table_heads(table_size) - 1)];
	uint32_t first = VM_READ(*head);
	uint64_t size = sizeof(*wanted) + wanted->key_size + (uint64_t)words * 8;
	struct vm_entry *entry;

	/* Each link must lead to a lower offset, so the walk ends even if the chain is damaged. */
	for (uint32_t at = first, above = table_size; at && at < above && at % 8 == 0;
	     above = at, at = VM_READ(entry->next)) {
		if (at + sizeof(*entry) > table_size)
			break;
		entry = (struct vm_entry *)((uint8_t *)table + at);
		if (entry->hash == wanted->hash && entry->aggregation == wanted->aggregation &&
		    at + size <= table_size && vm_same_words(entry->words, key, wanted->key_size))
			return entry->words + wanted->key_size / 8;
	}

	uint32_t used = VM_READ(table->used);
	uint64_t at = (uint64_t)vm_table_start(table_size) + used;

	if (used % 8 || at + size > table_size)
		return NULL;
	entry = (struct vm_entry *)((uint8_t *)table + at);
	*entry = *wanted;
	entry->next = first;
	vm_move(entry->words, key, wanted->key_size);
	vm_zero(entry->words + wanted->key_size / 8, (size_t)words * 8);
	VM_WRITE(table->used, used + (uint32_t)size);
	VM_WRITE(*head, (uint32_t)at);
	return entry->words + wanted->key_size / 8;
}

bool vm_aggregate(struct vm_machine *vm, uint32_t index, const uint64_t *operands)
{
	const struct vm_program *program = vm->program;
	const struct vm_buffers *buffers = &vm->context->buffers;
	const struct vm_aggregation *aggregation =
	        (const struct vm_aggregation *)vm_program_at(program, program->aggregations) +
	        index;
	const struct vm_tuple *tuple = vm_program_at(program, aggregation->tuple);
	uint64_t *key = (uint64_t *)vm_worker_at(vm, program->key);
	struct vm_entry wanted = {.aggregation = index};

	if (!vm_pack(vm, tuple, operands, (uint8_t *)key, &wanted.key_size))
		return false;
	wanted.hash = vm_hash(key, wanted.key_size, index);

	/* The reader switches tables and then looks at `writing`; we do the same in the other
	 * order, with a fence between, so at least one sees what the other did. */
	(void)__atomic_exchange_n(&vm->worker->writing, VM_CHOOSING_TABLE, __ATOMIC_SEQ_CST);
	uint32_t which = __atomic_load_n(&vm->worker->table, __ATOMIC_SEQ_CST) & 1;

	VM_WRITE(vm->worker->writing, VM_WRITING_TABLE + which);
	uint64_t *data = find_data(vm_table(program, buffers, which), buffers->table_size, &wanted,
	                           key, aggregation->shape.words);

	if (data)
		aggregation_add(&aggregation->shape, data, (int64_t)operands[tuple->count],
		                operands[tuple->count + 1]);
	else
		vm_count_drop(vm, VM_DROP_AGGREGATION);
	VM_WRITE(vm->worker->writing, 0);
	return true;
}
