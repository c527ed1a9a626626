#include "breakpoints/journal.h"

#include <string.h>

#include "base/macros.h"
#include "breakpoints/instruction_x86_64.h"
#include "tracer/memory.h"

static void touch(struct journal *journal, size_t index)
{
	journal->dirty_from = journal->dirty_to ? MIN_OF(journal->dirty_from, index) : index;
	journal->dirty_to = MAX_OF(journal->dirty_to, index + 1);
}

static bool is_trap(const struct journal_record *record)
{
	return record->kind == RECORD_PATCH && record->value;
}

void journal_add(struct journal *journal, const struct journal_record *record)
{
	size_t index = journal->records.count;

	journal_remove(journal, record->addr);
	if (journal->vacant.count) {
		index = journal->vacant.items[--journal->vacant.count];
		journal->records.items[index] = *record;
	} else {
		vec_push(&journal->records, *record);
	}
	map_put(&journal->places, record->addr, (void *)(index + 1));
	journal->traps += is_trap(record);
	touch(journal, index);
}

void journal_remove(struct journal *journal, uint64_t addr)
{
	size_t place = (size_t)map_remove(&journal->places, addr);

	if (!place)
		return;
	journal->traps -= is_trap(&journal->records.items[place - 1]);
	journal->records.items[place - 1] = (struct journal_record){0};
	vec_push(&journal->vacant, (uint32_t)place - 1);
	touch(journal, place - 1);
}

const struct journal_record *journal_find(const struct journal *journal, uint64_t addr)
{
	size_t place = (size_t)map_get(&journal->places, addr);

	return place ? &journal->records.items[place - 1] : NULL;
}

void journal_copy(struct journal *copy, const struct journal *journal)
{
	*copy = *journal;
	vec_unshare(&copy->records);
	vec_unshare(&copy->vacant);
	map_unshare(&copy->places);
}

void journal_free(struct journal *journal)
{
	vec_free(&journal->records);
	vec_free(&journal->vacant);
	map_free(&journal->places);
	*journal = (struct journal){0};
}

bool journal_flush(struct journal *journal, const struct memory *memory, uint64_t agent,
                   const struct agent_config *config)
{
	uint64_t count = journal->records.count;
	size_t from = journal->dirty_from, to = journal->dirty_to;

	journal->dirty_from = journal->dirty_to = 0;
	return !to ||
	       (memory_write(memory, (uintptr_t)config->journal + from * sizeof(*config->journal),
	                     &journal->records.items[from],
	                     (to - from) * sizeof(*config->journal)) &&
	        memory_write(memory,
	                     agent + CONFIG_AT + offsetof(struct agent_config, journal_count),
	                     &count, sizeof(count)));
}

static int by_rising_rank(const void *left, const void *right)
{
	const struct journal_record *a = left, *b = right;

	return a->rank != b->rank ? COMPARE(a->rank, b->rank) : COMPARE(a->addr, b->addr);
}

static int by_falling_rank(const void *left, const void *right)
{
	const struct journal_record *a = left, *b = right;

	return a->rank != b->rank ? COMPARE(b->rank, a->rank) : COMPARE(a->addr, b->addr);
}

static void move_semaphore(const struct memory *memory, uint64_t addr, bool undo)
{
	uint16_t count;

	if (!memory_read(memory, addr, &count, sizeof(count)) || (undo && !count))
		return;
	count += undo ? -1 : 1;
	memory_write(memory, addr, &count, sizeof(count));
}

static bool is_patch(const struct journal_record *record)
{
	return record->kind == RECORD_PATCH && record->size <= sizeof(record->patched);
}

/* Patches of one rank that start on one page take one write. Returns how many there were. */
static size_t patch_page(const struct journal_record *first, size_t count,
                         const struct memory *memory, bool undo)
{
	uint8_t bytes[PAGE_BYTES + sizeof(first->patched)];
	size_t taken = 0, size = 0;
	bool changed = false;

	for (; taken < count && is_patch(&first[taken]) && first[taken].rank == first->rank &&
	       first[taken].addr / PAGE_BYTES == first->addr / PAGE_BYTES;
	     taken++)
		size = MAX_OF(size, first[taken].addr - first->addr + first[taken].size);
	if (!memory_read(memory, first->addr, bytes, size))
		return taken;
	for (const struct journal_record *record = first; record < first + taken; record++) {
		uint8_t *at = &bytes[record->addr - first->addr];

		if (memcmp(at, undo ? record->patched : record->original, record->size))
			continue;
		memcpy(at, undo ? record->original : record->patched, record->size);
		changed = true;
	}
	if (changed)
		memory_write(memory, first->addr, bytes, size);
	return taken;
}

static void change(const record_vec *records, const struct memory *memory, bool undo)
{
	for (size_t i = 0; i < records->count;) {
		const struct journal_record *record = &records->items[i];

		if (record->kind == RECORD_SEMAPHORE)
			move_semaphore(memory, record->addr, undo);
		i += is_patch(record) ? patch_page(record, records->count - i, memory, undo) : 1;
	}
}

void records_apply(record_vec *records, const struct memory *memory)
{
	vec_sort(records, by_rising_rank);
	change(records, memory, false);
}

void records_undo(record_vec *records, const struct memory *memory)
{
	vec_sort(records, by_falling_rank);
	change(records, memory, true);
}

uint64_t record_jump_target(const struct journal_record *record, uint64_t pc)
{
	struct instruction jump;

	if (!record || record->kind != RECORD_PATCH || record->addr != pc ||
	    record->size != JUMP_SIZE || !instruction_decode(record->patched, JUMP_SIZE, pc, &jump))
		return 0;
	return jump.target;
}
