#include "breakpoints/patch/journal.h"

#include <string.h>

#include "base/abi.h"
#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/code/instruction.h"
#include "tracer/memory.h"

enum {
	LIST_ITEMS_MAX = 4096
};

static void touch(struct journal *journal, size_t index)
{
	journal->dirty_from = journal->dirty_to ? MIN_OF(journal->dirty_from, index) : index;
	journal->dirty_to = MAX_OF(journal->dirty_to, index + 1);
}

static bool is_trap(const struct journal_record *record)
{
	return record->kind == RECORD_PATCH && record->value;
}

static void make_own(struct journal *journal)
{
	if (!share_has_others(&journal->share))
		return;
	struct journal common = *journal;

	journal_copy(journal, &common);
	journal_free(&common);
}

void journal_add(struct journal *journal, const struct journal_record *record)
{
	size_t index = journal->records.count;

	make_own(journal);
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
	if (!map_get(&journal->places, addr))
		return;
	make_own(journal);
	size_t place = (size_t)map_remove(&journal->places, addr);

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
	copy->share = (struct share){0};
	vec_unshare(&copy->records);
	vec_unshare(&copy->vacant);
	map_unshare(&copy->places);
}

void journal_share(struct journal *copy, struct journal *journal)
{
	*copy = *journal;
	copy->share = share_extend(&journal->share);
}

void journal_free(struct journal *journal)
{
	if (share_leave(&journal->share)) {
		vec_free(&journal->records);
		vec_free(&journal->vacant);
		map_free(&journal->places);
	}
	*journal = (struct journal){0};
}

static bool write_records(const struct journal *journal, const struct memory *memory,
                          const struct agent_config *config, size_t from, size_t to)
{
	return from >= to ||
	       memory_write(memory, (uintptr_t)config->journal + from * sizeof(*config->journal),
	                    &journal->records.items[from], (to - from) * sizeof(*config->journal));
}

bool journal_write_ahead(struct journal *journal, const struct memory *memory,
                         const struct agent_config *config)
{
	journal->dirty_to = journal->dirty_from < journal->written
	                            ? MIN_OF(journal->dirty_to, journal->written)
	                            : 0;
	return write_records(journal, memory, config, journal->written, journal->records.count);
}

bool journal_flush(struct journal *journal, const struct memory *memory, uint64_t agent,
                   const struct agent_config *config)
{
	uint64_t count = journal->records.count;
	size_t from = journal->dirty_from, to = journal->dirty_to, written = journal->written;

	journal->dirty_from = journal->dirty_to = 0;
	journal->written = count;
	return write_records(journal, memory, config, from, to) &&
	       (count == written ||
	        memory_write(memory,
	                     agent + CONFIG_AT + offsetof(struct agent_config, journal_count),
	                     &count, sizeof(count)));
}

static void move_semaphore(const struct memory *memory, uint64_t addr, bool undo)
{
	uint16_t count;

	if (!memory_read(memory, addr, &count, sizeof(count)) || (undo && !count))
		return;
	count += undo ? -1 : 1;
	memory_write(memory, addr, &count, sizeof(count));
}

struct journal_record record_for_list(uint64_t head, uint16_t next_offset, uint16_t word_offset,
                                      uint64_t value)
{
	struct journal_record record = {.addr = head, .value = value, .kind = RECORD_LIST_WORD};

	memcpy(record.original, &next_offset, sizeof(next_offset));
	memcpy(record.patched, &word_offset, sizeof(word_offset));
	return record;
}

/* A word that has another owner is left alone. */
static void change_list(const struct memory *memory, const struct journal_record *record, bool undo)
{
	uint64_t from = undo ? record->value : 0, to = undo ? 0 : record->value;
	uint64_t link = record->addr, item, word;
	uint16_t next_offset, word_offset;

	memcpy(&next_offset, record->original, sizeof(next_offset));
	memcpy(&word_offset, record->patched, sizeof(word_offset));
	for (size_t i = 0;
	     i < LIST_ITEMS_MAX && memory_read(memory, link, &item, sizeof(item)) && item;
	     i++, link = item + next_offset)
		if (memory_read(memory, item + word_offset, &word, sizeof(word)) && word == from)
			memory_write(memory, item + word_offset, &to, sizeof(to));
}

static bool is_patch(const struct journal_record *record)
{
	return record->kind == RECORD_PATCH && record->size <= sizeof(record->patched);
}

/* The records' indexes by rank, and otherwise in their own order. The caller frees the list. */
static uint32_t *order_by_rank(const record_vec *records, bool falling)
{
	uint32_t *order = mem_array(records->count, sizeof(*order));
	size_t next[UINT8_MAX + 2] = {0};
	uint8_t flip = falling ? UINT8_MAX : 0;

	vec_foreach (record, records)
		next[(record->rank ^ flip) + 1]++;
	for (size_t rank = 1; rank < ARRAY_SIZE(next); rank++)
		next[rank] += next[rank - 1];
	for (size_t i = 0; i < records->count; i++)
		order[next[records->items[i].rank ^ flip]++] = (uint32_t)i;
	return order;
}

/* Patches of one rank that start on one page take one write. Returns how many there were. */
static size_t patch_page(const struct journal_record *records, const uint32_t *order, size_t count,
                         const struct memory *memory, bool undo, bool *failed)
{
	const struct journal_record *first = &records[order[0]];
	uint8_t bytes[MIN_PAGE_BYTES + sizeof(first->patched)];
	uint64_t start = first->addr, end = start;
	size_t taken = 0;
	bool changed = false;

	for (; taken < count; taken++) {
		const struct journal_record *record = &records[order[taken]];

		if (!is_patch(record) || record->rank != first->rank ||
		    record->addr / MIN_PAGE_BYTES != first->addr / MIN_PAGE_BYTES)
			break;
		start = MIN_OF(start, record->addr);
		end = MAX_OF(end, record->addr + record->size);
	}
	if (!memory_read(memory, start, bytes, end - start))
		return taken;
	for (size_t i = 0; i < taken; i++) {
		const struct journal_record *record = &records[order[i]];
		const uint8_t *from = undo ? record->patched : record->original;
		const uint8_t *to = undo ? record->original : record->patched;
		uint8_t *at = &bytes[record->addr - start], differs = 0;

		/* For so few bytes, these loops are several times as quick as the library's. */
		for (size_t byte = 0; byte < record->size; byte++)
			differs |= at[byte] ^ from[byte];
		for (size_t byte = 0; !differs && byte < record->size; byte++)
			at[byte] = to[byte];
		changed |= !differs;
	}
	/* If it cannot be read any more either, the process has gone. */
	if (changed && !memory_write(memory, start, bytes, end - start))
		*failed |= memory_read(memory, start, bytes, 1);
	return taken;
}

static bool change(const record_vec *records, const uint32_t *order, const struct memory *memory,
                   bool undo)
{
	bool failed = false;

	for (size_t i = 0; i < records->count;) {
		const struct journal_record *record = &records->items[order[i]];

		if (record->kind == RECORD_SEMAPHORE)
			move_semaphore(memory, record->addr, undo);
		else if (record->kind == RECORD_LIST_WORD)
			change_list(memory, record, undo);
		i += is_patch(record) ? patch_page(records->items, order + i, records->count - i,
		                                   memory, undo, &failed)
		                      : 1;
	}
	return !failed;
}

uint32_t *records_order(const record_vec *records)
{
	return order_by_rank(records, false);
}

void records_apply(const record_vec *records, const uint32_t *order, const struct memory *memory)
{
	change(records, order, memory, false);
}

bool records_undo(const record_vec *records, const struct memory *memory)
{
	uint32_t *order = order_by_rank(records, true);
	bool undone = change(records, order, memory, true);

	free(order);
	return undone;
}

uint64_t record_jump_target(const struct journal_record *record, uint64_t pc)
{
	struct instruction jump;

	if (!record || record->kind != RECORD_PATCH || record->addr != pc ||
	    record->size != JUMP_SIZE || !instruction_decode(record->patched, JUMP_SIZE, pc, &jump))
		return 0;
	return jump.target;
}
