#include "breakpoints/patch/patched_pages.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/patch/patch_set.h"
#include "symbols/image.h"
#include "tracer/proc/maps.h"

enum {
	FEWEST_UNITS = 64, /* for fewer, undoing each patch is as quick as a system call's stops */
	/* Comparing this many pages costs about as much as writing one. */
	SPAN_PAGES_PER_UNIT = 4,
	CHUNK_BYTES = 64 << 10,
};

void patched_pages_forget(struct patched_pages *pages)
{
	free(pages->bytes);
	*pages = (struct patched_pages){0};
}

static bool is_patch_in(const struct journal_record *record, const struct object *object)
{
	return record->kind == RECORD_PATCH && record->addr >= object->start &&
	       record->addr < object->end;
}

static struct page_span span_of_patches(const struct journal *journal, const struct object *object)
{
	struct page_span span = {.start = UINT64_MAX};
	uint64_t end = 0;

	for (size_t i = 0, run = 0; i < journal->records.count; i++) {
		const struct journal_record *record = &journal->records.items[i];

		run = is_patch_in(record, object) ? run + 1 : 0;
		if (!run)
			continue;
		span.start = MIN_OF(span.start, ALIGN_DOWN(record->addr, page_size()));
		end = MAX_OF(end, ALIGN_UP(record->addr + record->size, page_size()));
		if (run > span.record_count) {
			span.first_record = i + 1 - run;
			span.record_count = run;
		}
	}
	span.size = end ? end - span.start : 0;
	return span;
}

/* The segment of code whose pages include the whole span, or NULL. */
static const struct segment *segment_of(const struct object *object, struct page_span span)
{
	size_t count;
	const struct segment *segment = image_segments(object->image, &count);

	for (; count--; segment++) {
		uint64_t start = object->bias + segment->addr;

		if (!segment->writable && segment->file_size == segment->memory_size &&
		    span.start >= ALIGN_DOWN(start, page_size()) &&
		    span.start + span.size <= ALIGN_UP(start + segment->file_size, page_size()))
			return segment;
	}
	return NULL;
}

/* Whether our patches are all that sets these bytes apart from the file's. The loader may have
 * relocated the code, and the program or a debugger may have patched it. */
static bool differs_only_by_patches(const struct journal *journal, const struct object *object,
                                    const struct segment *segment, const uint8_t *bytes)
{
	struct page_span span = object->patched_pages->span;
	uint64_t start = MAX_OF(span.start, object->bias + segment->addr);
	size_t available;
	const uint8_t *file = image_bytes(object->image, start - object->bias, &available);
	uint8_t *undone = mem_dup(bytes, span.size);

	vec_foreach (record, &journal->records)
		if (is_patch_in(record, object) &&
		    !memcmp(&undone[record->addr - span.start], record->patched, record->size))
			memcpy(&undone[record->addr - span.start], record->original, record->size);
	bool same = file && !memcmp(&undone[start - span.start], file,
	                            MIN_OF(available, span.start + span.size - start));

	free(undone);
	return same;
}

static void examine_patches(const struct patch_set *patch_set, const struct object *object)
{
	struct patched_pages *pages = object->patched_pages;

	pages->is_known = true;
	pages->span = span_of_patches(&patch_set->journal, object);
	const struct segment *segment = segment_of(object, pages->span);

	if (!pages->span.size || !segment || image_is_from_memory(object->image) ||
	    pages->span.size / page_size() > object->trampolines.count * SPAN_PAGES_PER_UNIT)
		return;
	uint8_t *bytes = mem_resize(NULL, 1, pages->span.size);

	if (memory_read(&patch_set->memory, pages->span.start, bytes, pages->span.size) &&
	    differs_only_by_patches(&patch_set->journal, object, segment, bytes))
		pages->bytes = bytes;
	else
		free(bytes);
}

/* A program may have moved its code to anonymous huge pages, which would be dropped for good. */
static bool is_mapped_from_file(const struct object *object, const struct maps *maps)
{
	struct page_span span = object->patched_pages->span;
	const struct segment *segment = segment_of(object, span);
	const struct mapping *first = maps_find(maps, object->start);
	const struct mapping *code = maps_find(maps, span.start);

	return first && code && code->inode && code->inode == first->inode &&
	       code->device == first->device && !code->shared && !code->writable &&
	       span.start + span.size <= code->end &&
	       code->offset - code->start == segment->file_offset - (object->bias + segment->addr);
}

/* Whether the first `size` bytes of the span are as they were when it was examined.
 * process_vm_readv would pin the pages, which in a forked child makes the kernel copy each. */
static bool is_still_patched(const struct memory *memory, const struct patched_pages *pages,
                             uint64_t size)
{
	uint8_t chunk[CHUNK_BYTES];

	for (uint64_t done = 0, part; done < size; done += part) {
		part = MIN_OF(size - done, sizeof(chunk));
		if (!memory_read(memory, pages->span.start + done, chunk, part) ||
		    memcmp(chunk, pages->bytes + done, part) != 0)
			return false;
	}
	return true;
}

/* A seccomp filter can make a call seem to succeed, so the first page is looked at afterwards. */
static bool discard(const struct patched_pages *pages, struct injection *injection)
{
	return is_still_patched(injection->memory, pages, pages->span.size) &&
	       !inject(injection, SYS_madvise, pages->span.start, pages->span.size,
	               MADV_DONTNEED) &&
	       !is_still_patched(injection->memory, pages, page_size());
}

void patched_pages_discard(const struct patch_set *patch_set, injection_source *injection,
                           void *context, page_span_vec *restored)
{
	struct maps maps = {0};

	vec_foreach (each, &patch_set->objects) {
		const struct object *object = *each;

		if (object->trampolines.count < FEWEST_UNITS)
			continue;
		if (!object->patched_pages->is_known)
			examine_patches(patch_set, object);
		struct injection *thread =
		        object->patched_pages->bytes ? injection(context, NULL) : NULL;

		if (thread && injection_allows(thread, SYS_madvise) &&
		    (maps.text || maps_read(thread->tid, &maps, NULL)) &&
		    is_mapped_from_file(object, &maps) && discard(object->patched_pages, thread))
			vec_push(restored, object->patched_pages->span);
	}
	maps_free(&maps);
}
