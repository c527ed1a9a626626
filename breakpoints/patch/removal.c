/* Taking every probe out of an address space, at a detach and in a child that is not followed. */
#include <sys/syscall.h>

#include "base/macros.h"
#include "breakpoints/patch/patch_set.h"
#include "tracer/inject.h"

static const struct page_span *span_at(const page_span_vec *spans, uint64_t addr)
{
	vec_foreach (span, spans)
		if (addr - span->start < span->size)
			return span;
	return NULL;
}

static bool undo_all_but(const struct probes *probes, const page_span_vec *restored)
{
	record_vec rest = {0};

	for (size_t i = 0; restored->count && i < probes->journal.records.count; i++) {
		const struct journal_record *record = &probes->journal.records.items[i];
		const struct page_span *span = span_at(restored, record->addr);

		if (span && i == span->first_record)
			i += span->record_count - 1;
		else if (!span && record->kind != RECORD_FREE)
			vec_push(&rest, *record);
	}
	bool undone =
	        records_undo(restored->count ? &rest : &probes->journal.records, &probes->memory);

	vec_free(&rest);
	return undone;
}

bool probes_remove_all(struct probes *probes, resumption_vec *resumptions,
                       injection_source *injection, void *context, struct journal *last)
{
	page_span_vec restored = {0};

	probes_translate(probes, resumptions);
	if (!probes->is_bare)
		patched_pages_discard(probes, injection, context, &restored);
	bool undone = undo_all_but(probes, &restored);

	vec_free(&restored);
	if (!undone)
		return false;
	*last = probes->journal;
	probes->journal = (struct journal){.written = last->written};
	vec_foreach (pool, &probes->pools)
		journal_add(&probes->journal, &(struct journal_record){.addr = pool->addr,
		                                                       .value = pool->size,
		                                                       .kind = RECORD_POOL});
	probes_flush_journal(probes);
	return true;
}

bool probes_unmap(struct probes *probes, struct injection *injection)
{
	if (!injection_allows(injection, SYS_munmap))
		return false;
	vec_foreach (pool, &probes->pools) {
		probes_record_pool(probes, RECORD_MAYBE_POOL, pool->addr, pool->size);
		inject(injection, SYS_munmap, pool->addr, pool->size);
		probes_record_pool(probes, RECORD_FREE, pool->addr, pool->size);
	}
	return !inject(injection, SYS_munmap, probes->residence.config.start,
	               probes->residence.config.size);
}
