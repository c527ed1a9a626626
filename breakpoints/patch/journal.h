/* The record of what sonde has changed in a target, kept in the target itself so that it outlives
 * sonde. Each change is recorded before it is made, and forgotten only after it is undone. */
#pragma once
#include <stdbool.h>

#include "agent/local.h"
#include "base/map.h"
#include "base/vec.h"
#include "breakpoints/plan/share.h"

struct memory;

typedef VEC(struct journal_record) record_vec;

enum {
	LARGEST_PATCH = sizeof((struct journal_record){0}.patched)
};

/* The daemon's copy. A zeroed one is empty. */
struct journal {
	record_vec records;
	VEC(uint32_t) vacant;
	struct map places;           /* a record's address -> its index + 1 */
	size_t dirty_from, dirty_to; /* the indexes that have changed since the last flush */
	size_t written;              /* how many records the target has been told of */
	size_t traps;                /* how many of the records are traps */
	struct share share;
};

void journal_add(struct journal *journal, const struct journal_record *record);
void journal_remove(struct journal *journal, uint64_t addr);
const struct journal_record *journal_find(const struct journal *journal, uint64_t addr);
void journal_copy(struct journal *copy, const struct journal *journal);
void journal_share(struct journal *copy, struct journal *journal); /* a copy, made only if needed */
void journal_free(struct journal *journal);

/* Writes the records that lie past the end of the target's journal. They count only from the next
 * flush, which is then quick, so the target may be running. */
bool journal_write_ahead(struct journal *journal, const struct memory *memory,
                         const struct agent_config *config);

/* Writes what has changed to the journal of the agent at that address. */
bool journal_flush(struct journal *journal, const struct memory *memory, uint64_t agent,
                   const struct agent_config *config);

/* A RECORD_LIST_WORD. The list's first item is at *head, and both offsets are in each item. */
struct journal_record record_for_list(uint64_t head, uint16_t next_offset, uint16_t word_offset,
                                      uint64_t value);

/* The order in which to apply records, as their indexes. The caller frees it. */
uint32_t *records_order(const record_vec *records);

/* Makes or undoes changes to code and data, with every thread stopped. Code that is not as expected
 * is left alone. It is quickest if the records of each page stand together. The second is false if
 * a write failed. */
void records_apply(const record_vec *records, const uint32_t *order, const struct memory *memory);
bool records_undo(const record_vec *records, const struct memory *memory);

/* Where the long jump that a record planted at pc leads, or 0. */
uint64_t record_jump_target(const struct journal_record *record, uint64_t pc);
