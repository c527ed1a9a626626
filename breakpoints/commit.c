/* Changing what is planted: see probes.h. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/bare.h"
#include "breakpoints/instruction_x86_64.h"
#include "breakpoints/probes.h"
#include "breakpoints/settle.h"
#include "breakpoints/trampoline.h"
#include "symbols/image.h"
#include "tracer/inject.h"
#include "tracer/maps.h"

static void flush_journal(struct probes *probes)
{
	if (!probes->is_bare)
		journal_flush(&probes->journal, &probes->memory, probes->residence.agent,
		              &probes->residence.config);
}

static void record_pool(struct probes *probes, enum record_kind kind, uint64_t addr, uint64_t size)
{
	if (kind == RECORD_FREE)
		journal_remove(&probes->journal, addr);
	else if (addr)
		journal_add(&probes->journal,
		            &(struct journal_record){.addr = addr, .value = size, .kind = kind});
	flush_journal(probes);
}

static bool add_pool(struct probes *probes, struct injection *injection,
                     const struct object *object, uint64_t bytes, struct error *err)
{
	struct reach reach = {object->start, object->end};
	uint64_t size = pools_size_for(bytes);
	struct maps maps = {0};

	if (!injection || !maps_read(injection->tid, &maps, err))
		return false;
	uint64_t gap = pools_find_gap(&maps, reach, size);

	maps_free(&maps);
	record_pool(probes, RECORD_MAYBE_POOL, gap, size);
	int64_t addr = inject(injection, SYS_mmap, gap, size, PROT_READ | PROT_EXEC,
	                      MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX);

	if ((uint64_t)addr != gap)
		record_pool(probes, RECORD_FREE, gap, size);
	if (addr < 0)
		return error_set_errno(err, (int)-addr, "cannot map code in thread %d",
		                       injection->tid);
	if (!pool_reaches((uint64_t)addr, size, reach)) {
		inject(injection, SYS_munmap, (uint64_t)addr, size);
		return error_set(err, "there is no free address within 2 GB of %s",
		                 image_path(object->image));
	}
	vec_push(&probes->pools, (struct pool){.addr = (uint64_t)addr, .size = size});
	record_pool(probes, RECORD_POOL, (uint64_t)addr, size);
	return true;
}

/* Leaves a trampoline that only says why there is no probe. */
static void refuse(struct probes *probes, struct trampoline *trampoline, const char *reason)
{
	pools_deallocate(&probes->pools, trampoline->addr);
	trampoline->addr = 0;
	trampoline->windows.count = trampoline->marks.count = 0;
	trampoline->verdict = (struct verdict){PROBE_NONE, reason};
}

/* Neighbouring trampolines go out in one write. */
struct batch {
	uint64_t addr;
	struct buffer bytes;
};

static bool write_batch(const struct probes *probes, struct batch *batch)
{
	bool written =
	        memory_write(&probes->memory, batch->addr, batch->bytes.data, batch->bytes.size);

	batch->bytes.size = 0;
	return written;
}

static bool add_to_batch(const struct probes *probes, struct batch *batch,
                         const struct trampoline *trampoline)
{
	static const uint8_t gap[POOL_GRAIN];

	if (batch->addr + batch->bytes.size != trampoline->addr) {
		if (!write_batch(probes, batch))
			return false;
		batch->addr = trampoline->addr;
	}
	buffer_add(&batch->bytes, trampoline->code.data, trampoline->code.size);
	buffer_add(&batch->bytes, gap, -trampoline->code.size % POOL_GRAIN);
	return true;
}

static uint64_t bytes_to_place(const struct object *object)
{
	uint64_t bytes = 0;

	vec_foreach (replacement, &object->replacements)
		if (replacement->trampoline && !replacement->trampoline->addr)
			bytes += ALIGN_UP(replacement->trampoline->code.size, POOL_GRAIN);
	return bytes;
}

static bool place_object(struct probes *probes, struct object *object,
                         struct injection *(*injection)(void *, struct error *), void *context,
                         struct error *err)
{
	struct reach reach = {object->start, object->end};
	struct batch batch = {0};
	bool ok = true;

	vec_foreach (replacement, &object->replacements) {
		struct trampoline *trampoline = replacement->trampoline;

		if (!ok || !trampoline || !trampoline->windows.count)
			continue;
		uint64_t addr = pools_allocate(&probes->pools, reach, trampoline, true);

		if (!addr) {
			if (!add_pool(probes, injection(context, err), object,
			              bytes_to_place(object), err)) {
				buffer_free(&batch.bytes);
				return false;
			}
			addr = pools_allocate(&probes->pools, reach, trampoline, true);
		}
		if (trampoline_place(trampoline, addr, object->bias, probes->residence.agent))
			ok = add_to_batch(probes, &batch, trampoline);
		else
			refuse(probes, trampoline, "it refers to memory more than 2 GB away");
	}
	ok = ok && write_batch(probes, &batch);
	buffer_free(&batch.bytes);
	return ok || error_set_errno(err, errno, "cannot write to the target");
}

static void mark_as_bare(struct probes *probes, uint64_t addr)
{
	struct journal_record mark = {.addr = addr, .kind = RECORD_PATCH, .size = BARE_MARK_SIZE};

	memcpy(mark.patched, BARE_MARK, mark.size);
	if (!memory_read(&probes->memory, addr, mark.original, mark.size) ||
	    !memcmp(mark.original, mark.patched, mark.size))
		return;
	journal_add(&probes->journal, &mark);
	memory_write(&probes->memory, addr, mark.patched, mark.size);
}

static void place_bare(struct probes *probes, struct object *object)
{
	uint64_t mark = bare_mark_at(object->image), start, size;
	bool has_rseq = image_section(object->image, "__rseq_cs", &start, &size);

	vec_foreach (replacement, &object->replacements) {
		struct trampoline *trampoline = replacement->trampoline;

		if (!trampoline || !trampoline->windows.count)
			continue;
		if (!mark)
			refuse(probes, trampoline,
			       "there is no padding to run its instructions in");
		else if (has_rseq)
			refuse(probes, trampoline,
			       "a stop could abort a restartable sequence every time");
		else if (!trampoline_place(trampoline, object->end + PAGE_BYTES, object->bias, 0))
			refuse(probes, trampoline, "it refers to memory more than 2 GB away");
	}
	if (mark)
		mark_as_bare(probes, mark + object->bias);
}

static void prepare_bare(struct probes *probes)
{
	const struct buffer *tables = &probes->residence.tables;
	struct buffer *copy = &probes->bare_sites;

	buffer_add(copy, tables->data + copy->size, tables->size - copy->size);
	vec_foreach (object, &probes->objects)
		if ((*object)->replacements.count)
			place_bare(probes, *object);
}

bool probes_prepare(struct probes *probes, struct injection *(*injection)(void *, struct error *),
                    void *context, struct error *err)
{
	size_t records = probes->journal.records.count + probes->objects.count;

	if (probes->is_bare) {
		prepare_bare(probes);
		return true;
	}
	vec_foreach (object, &probes->objects) {
		records += (*object)->next_semaphores.count;
		vec_foreach (replacement, &(*object)->replacements)
			if (replacement->trampoline)
				records +=
				        PATCHES_PER_WINDOW * replacement->trampoline->windows.count;
	}
	if (!residence_flush(&probes->residence, &probes->memory, records, err))
		return false;
	vec_foreach (object, &probes->objects)
		if (!place_object(probes, *object, injection, context, err))
			return false;
	return true;
}

/* Padding past the end of a segment is in no file's bytes. */
static void list_patches(const struct probes *probes, const struct object *object,
                         const struct trampoline *trampoline, record_vec *out)
{
	vec_foreach (window, &trampoline->windows) {
		struct patch patches[PATCHES_PER_WINDOW];

		for (size_t i = trampoline_patches(trampoline, window, patches); i--;) {
			const struct journal_record *planted =
			        journal_find(&probes->journal, patches[i].addr);
			struct journal_record record = {
			        .addr = patches[i].addr,
			        .value = window->diversion == DIVERT_TRAP ? patches[i].door : 0,
			        .kind = RECORD_PATCH,
			        .size = patches[i].size,
			        .rank = patches[i].rank};

			memcpy(record.patched, patches[i].bytes, record.size);
			if (!planted && !image_read(object->image, record.addr - object->bias,
			                            record.original, record.size))
				memory_read(&probes->memory, record.addr, record.original,
				            record.size);
			vec_push(out, planted ? *planted : record);
		}
	}
}

static bool is_as_in_file(const struct probes *probes, const struct object *object, uint64_t addr,
                          size_t size)
{
	size_t available;
	const uint8_t *expected = image_bytes(object->image, addr, &available);

	if (!expected)
		return true;
	size = MIN_OF(size, available);
	uint8_t *actual = mem_resize(NULL, 1, size);
	bool same = memory_read(&probes->memory, addr + object->bias, actual, size) &&
	            !memcmp(actual, expected, size);

	free(actual);
	return same;
}

/* The plan was made from the file. The program, a debugger or the kernel may have patched it. */
static bool is_unchanged(const struct probes *probes, const struct object *object,
                         const struct trampoline *trampoline)
{
	vec_foreach (window, &trampoline->windows)
		if (!is_as_in_file(probes, object, window->addr,
		                   MAX_OF(window->size, diversion_size(window->diversion))) ||
		    (window->diversion == DIVERT_SHORT &&
		     !is_as_in_file(probes, object, window->pad, diversion_size(DIVERT_JUMP))))
			return false;
	return true;
}

static bool has_address(const address_vec *addresses, uint64_t addr)
{
	const uint64_t *found =
	        vec_search(addresses->items, addresses->count, sizeof(addr), 0, addr);

	return found && *found == addr;
}

static void list_semaphores(const struct object *object, const address_vec *these,
                            const address_vec *but_not, record_vec *out)
{
	vec_foreach (addr, these)
		if (!has_address(but_not, *addr))
			vec_push(out, (struct journal_record){.addr = *addr + object->bias,
			                                      .kind = RECORD_SEMAPHORE});
}

/* Brings resumptions out of our code. Only signal frames can still be there. */
static void translate(struct probes *probes, resumption_vec *resumptions)
{
	vec_foreach (resumption, resumptions)
		if (!settle_translate(probes, &resumption->pc, &resumption->sp, NULL))
			probes->pinned = true;
}

static void swap_trampolines(struct probes *probes, struct object *object)
{
	vec_foreach (replacement, &object->replacements) {
		struct trampoline *old = map_remove(&object->trampolines, replacement->unit);
		struct trampoline *next = replacement->trampoline;

		if (old)
			probes_retire(probes, old);
		trampoline_release(old);
		if (!next)
			continue;
		if (!is_unchanged(probes, object, next))
			refuse(probes, next, "its code in memory differs from the file's");
		map_put(&object->trampolines, replacement->unit, next);
	}
}

/* Go's handler makes the address of a fault a return address, so that must stay its own. No new
 * patch lies over it, and a handler never returns to it under an older one. */
static bool may_be_go_fault(const struct probes *probes, uint64_t pc)
{
	const struct object *object = probes_object_at(probes, pc);
	size_t size;
	const uint8_t *bytes = object && object->image && image_is_go(object->image)
	                               ? image_bytes(object->image, pc - object->bias, &size)
	                               : NULL;

	return bytes && instruction_may_fault(bytes, size);
}

void probes_withdraw(struct probes *probes, resumption_vec *resumptions)
{
	record_vec old = {0};

	vec_foreach (resumption, resumptions)
		resumption->stays = !settle_is_needed(probes, resumption->pc) &&
		                    may_be_go_fault(probes, resumption->pc);
	translate(probes, resumptions);
	vec_foreach (each, &probes->objects) {
		struct object *object = *each;

		list_semaphores(object, &object->semaphores, &object->next_semaphores, &old);
		vec_foreach (replacement, &object->replacements) {
			const struct trampoline *planted =
			        map_get(&object->trampolines, replacement->unit);

			if (planted)
				list_patches(probes, object, planted, &old);
		}
	}
	records_undo(&old, &probes->memory);
	vec_foreach (record, &old)
		journal_remove(&probes->journal, record->addr);
	vec_free(&old);
	vec_foreach (object, &probes->objects)
		swap_trampolines(probes, *object);
	vec_foreach (resumption, resumptions)
		if (!resumption->stays)
			resumption->pc = probes_redirect(probes, resumption->pc, false);
}

void probes_plant(struct probes *probes)
{
	record_vec fresh = {0};

	vec_foreach (each, &probes->objects) {
		struct object *object = *each;

		list_semaphores(object, &object->next_semaphores, &object->semaphores, &fresh);
		vec_free(&object->semaphores);
		object->semaphores = object->next_semaphores;
		vec_unshare(&object->semaphores);
		vec_foreach (replacement, &object->replacements)
			if (replacement->trampoline)
				list_patches(probes, object, replacement->trampoline, &fresh);
		vec_free(&object->replacements);
		if (object->next_claims) {
			claims_destroy(object->claims);
			object->claims = object->next_claims;
			object->next_claims = NULL;
		}
	}
	vec_foreach (record, &fresh)
		journal_add(&probes->journal, record);
	flush_journal(probes);
	records_apply(&fresh, &probes->memory);
	vec_free(&fresh);
}

void probes_remove_all(struct probes *probes, resumption_vec *resumptions)
{
	record_vec all = probes->journal.records;

	translate(probes, resumptions);
	vec_unshare(&all);
	records_undo(&all, &probes->memory);
	vec_foreach (record, &all)
		if (record->kind != RECORD_POOL)
			journal_remove(&probes->journal, record->addr);
	flush_journal(probes);
	vec_free(&all);
}

void probes_unmap(struct probes *probes, struct injection *injection)
{
	vec_foreach (pool, &probes->pools) {
		record_pool(probes, RECORD_MAYBE_POOL, pool->addr, pool->size);
		inject(injection, SYS_munmap, pool->addr, pool->size);
		record_pool(probes, RECORD_FREE, pool->addr, pool->size);
	}
	inject(injection, SYS_munmap, probes->residence.config.start,
	       probes->residence.config.size);
}
