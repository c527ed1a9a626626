/* Taking every probe out of an address space, at a detach and in a child that is not followed. */
#include <sys/syscall.h>

#include "breakpoints/patch/patch_set.h"
#include "tracer/inject.h"

static const struct page_span *span_at(const page_span_vec *spans, uint64_t addr)
{
	vec_foreach (span, spans)
		if (addr - span->start < span->size)
			return span;
	return NULL;
}

static bool undo_all_but(const struct patch_set *patch_set, const page_span_vec *restored)
{
	record_vec rest = {0};

	for (size_t i = 0; restored->count && i < patch_set->journal.records.count; i++) {
		const struct journal_record *record = &patch_set->journal.records.items[i];
		const struct page_span *span = span_at(restored, record->addr);

		if (span && i == span->first_record)
			i += span->record_count - 1;
		else if (!span && record->kind != RECORD_FREE)
			vec_push(&rest, *record);
	}
	bool undone = records_undo(restored->count ? &rest : &patch_set->journal.records,
	                           &patch_set->memory);

	vec_free(&rest);
	return undone;
}

bool patch_set_remove_all(struct patch_set *patch_set, resumption_vec *resumptions,
                          injection_source *injection, void *context, struct journal *last)
{
	page_span_vec restored = {0};

	patch_set_translate(patch_set, resumptions);
	if (!patch_set->is_agentless)
		patched_pages_discard(patch_set, injection, context, &restored);
	bool undone = undo_all_but(patch_set, &restored);

	vec_free(&restored);
	if (!undone)
		return false;
	*last = patch_set->journal;
	patch_set->journal = (struct journal){.written = last->written};
	vec_foreach (pool, &patch_set->pools)
		journal_add(&patch_set->journal, &(struct journal_record){.addr = pool->addr,
		                                                          .value = pool->size,
		                                                          .kind = RECORD_POOL});
	patch_set_flush_journal(patch_set);
	return true;
}

bool patch_set_unmap(struct patch_set *patch_set, struct injection *injection)
{
	if (!injection_allows(injection, SYS_munmap))
		return false;
	vec_foreach (pool, &patch_set->pools) {
		patch_set_record_pool(patch_set, RECORD_MAYBE_POOL, pool->addr, pool->size);
		inject(injection, SYS_munmap, pool->addr, pool->size);
		patch_set_record_pool(patch_set, RECORD_FREE, pool->addr, pool->size);
	}
	return !inject(injection, SYS_munmap, patch_set->agent_mapping.config.start,
	               patch_set->agent_mapping.config.size);
}
