/* The second step of a change, while the target runs: writes the new trampolines and tables, and
 * lists the patches. It changes nothing that the ptrace thread reads. */
#include <errno.h>
#include <string.h>

#include "base/abi.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/patch/agent_image.h"
#include "breakpoints/patch/agentless.h"
#include "breakpoints/patch/change.h"
#include "breakpoints/plan/trampoline.h"
#include "symbols/image.h"

enum {
	/* More records than this take too long to put in the journal while the target waits. */
	FEW_RECORDS = 2048
};

/* Leaves a trampoline that only says why there is no probe. */
static void refuse(struct trampoline *trampoline, const char *reason)
{
	trampoline->addr = 0;
	trampoline->windows.count = trampoline->marks.count = 0;
	trampoline->verdict = (struct verdict){PROBE_NONE, reason};
}

/* ---- Writing trampolines ---- */

/* Neighbouring trampolines go out in one write. */
struct batch {
	uint64_t addr;
	struct buffer bytes;
};

static bool write_batch(const struct patch_set *patch_set, struct batch *batch)
{
	bool written =
	        memory_write(&patch_set->memory, batch->addr, batch->bytes.data, batch->bytes.size);

	batch->bytes.size = 0;
	return written;
}

static bool add_to_batch(const struct patch_set *patch_set, struct batch *batch,
                         const struct trampoline *trampoline)
{
	static const uint8_t gap[POOL_GRAIN];

	if (batch->addr + batch->bytes.size != trampoline->addr) {
		if (!write_batch(patch_set, batch))
			return false;
		batch->addr = trampoline->addr;
	}
	buffer_add(&batch->bytes, trampoline->code.data, trampoline->code.size);
	buffer_add(&batch->bytes, gap, -trampoline->code.size % POOL_GRAIN);
	return true;
}

static bool write_trampolines(const struct patch_set *patch_set, const struct object *object)
{
	struct batch batch = {0};
	bool ok = true;

	vec_foreach (replacement, &object->replacements) {
		if (!ok || !replacement->trampoline || !replacement->room)
			continue;
		if (trampoline_place(replacement->trampoline, replacement->room, object->bias,
		                     patch_set->agent_mapping.agent, agent_labels()))
			ok = add_to_batch(patch_set, &batch, replacement->trampoline);
		else
			refuse(replacement->trampoline, "it refers to memory more than 2 GB away");
	}
	ok = ok && write_batch(patch_set, &batch);
	buffer_free(&batch.bytes);
	return ok;
}

static bool write_all(const struct patch_set *patch_set, struct error *err)
{
	size_t records = patch_set->journal.records.count + patch_set->objects.count;

	vec_foreach (object, &patch_set->objects) {
		records += (*object)->next_words.count;
		vec_foreach (replacement, &(*object)->replacements)
			if (replacement->trampoline)
				records +=
				        PATCHES_PER_WINDOW * replacement->trampoline->windows.count;
	}
	if (!agent_mapping_write(&patch_set->agent_mapping, &patch_set->memory, records, err))
		return false;
	vec_foreach (object, &patch_set->objects)
		if (!write_trampolines(patch_set, *object))
			return error_set_errno(err, errno, "cannot write to the target");
	return true;
}

static void place_agentless(const struct object *object)
{
	uint64_t mark = agentless_mark_at(object->image), start, size;
	bool has_rseq = image_section(object->image, "__rseq_cs", &start, &size);

	vec_foreach (replacement, &object->replacements) {
		struct trampoline *trampoline = replacement->trampoline;

		if (!trampoline || !trampoline->windows.count)
			continue;
		if (!mark)
			refuse(trampoline, "there is no padding to run its instructions in");
		else if (has_rseq)
			refuse(trampoline, "a stop could abort a restartable sequence every time");
		else if (!trampoline_place(trampoline, object->end + MIN_PAGE_BYTES, object->bias,
		                           0, agent_labels()))
			refuse(trampoline, "it refers to memory more than 2 GB away");
	}
}

/* ---- Checking the code ---- */

struct checker {
	struct change *change;
	const struct patch_set *patch_set;
	struct map withdrawn; /* an address -> the old record that starts there */
};

/* NULL if it cannot be read. */
static const uint8_t *page_at(const struct checker *checker, uint64_t addr)
{
	uint8_t *page = map_get(&checker->change->pages, addr / MIN_PAGE_BYTES);

	if (page)
		return page;
	page = mem_resize(NULL, 1, MIN_PAGE_BYTES);
	if (!memory_read(&checker->patch_set->memory, ALIGN_DOWN(addr, MIN_PAGE_BYTES), page,
	                 MIN_PAGE_BYTES)) {
		free(page);
		return NULL;
	}
	map_put(&checker->change->pages, addr / MIN_PAGE_BYTES, page);
	return page;
}

/* Reads code as it will be once the old patches are out. */
static bool read_unpatched(const struct checker *checker, uint64_t addr, uint8_t *out, size_t size)
{
	const uint8_t *page = NULL;

	for (size_t i = 0; i < size; i++) {
		if ((!page || !((addr + i) % MIN_PAGE_BYTES)) &&
		    !(page = page_at(checker, addr + i)))
			return false;
		out[i] = page[(addr + i) % MIN_PAGE_BYTES];
	}
	for (uint64_t at = addr - LARGEST_PATCH; checker->withdrawn.count && ++at < addr + size;) {
		const struct journal_record *record = map_get(&checker->withdrawn, at);

		for (size_t i = 0; record && i < record->size; i++)
			if (at + i - addr < size && out[at + i - addr] == record->patched[i])
				out[at + i - addr] = record->original[i];
	}
	return true;
}

static bool is_as_in_file(const struct checker *checker, const struct object *object, uint64_t addr,
                          size_t size)
{
	size_t available;
	const uint8_t *expected = image_bytes(object->image, addr, &available);
	uint8_t actual[64];

	size = MIN_OF(size, available);
	for (size_t done = 0, part; done < size; done += part) {
		part = MIN_OF(size - done, sizeof(actual));
		if (!read_unpatched(checker, addr + object->bias + done, actual, part) ||
		    memcmp(actual, expected + done, part) != 0)
			return false;
	}
	return true;
}

/* The plan was made from the file. The program, a debugger or the kernel may have patched it. */
static bool is_unchanged(const struct checker *checker, const struct object *object,
                         const struct trampoline *trampoline)
{
	vec_foreach (window, &trampoline->windows)
		if (!is_as_in_file(checker, object, window->addr,
		                   MAX_OF(window->size, diversion_size(window->diversion))) ||
		    (window->diversion == DIVERT_SHORT &&
		     !is_as_in_file(checker, object, window->pad, diversion_size(DIVERT_JUMP))))
			return false;
	return true;
}

/* ---- Listing the patches ---- */

static void list_planted(const struct checker *checker, const struct trampoline *trampoline)
{
	vec_foreach (window, &trampoline->windows) {
		struct patch patches[PATCHES_PER_WINDOW];

		for (size_t i = trampoline_patches(trampoline, window, patches); i--;) {
			const struct journal_record *record =
			        journal_find(&checker->patch_set->journal, patches[i].addr);

			if (record)
				vec_push(&checker->change->old, *record);
		}
	}
}

/* The original bytes are read from memory, since the padding past a segment's end is not in the
 * file. */
static void list_fresh(const struct checker *checker, const struct trampoline *trampoline)
{
	vec_foreach (window, &trampoline->windows) {
		struct patch patches[PATCHES_PER_WINDOW];

		for (size_t i = trampoline_patches(trampoline, window, patches); i--;) {
			struct journal_record record = {
			        .addr = patches[i].addr,
			        .value = window->diversion == DIVERT_TRAP ? patches[i].way_in : 0,
			        .kind = RECORD_PATCH,
			        .size = patches[i].size,
			        .rank = patches[i].rank};

			memcpy(record.patched, patches[i].bytes, record.size);
			read_unpatched(checker, record.addr, record.original, record.size);
			vec_push(&checker->change->fresh, record);
		}
	}
}

static bool has_word(const record_vec *words, uint64_t addr)
{
	const struct journal_record *found =
	        vec_search(words->items, words->count, sizeof(*found), 0, addr);

	return found && found->addr == addr;
}

static void list_words(const record_vec *these, const record_vec *but_not, record_vec *out)
{
	vec_foreach (word, these)
		if (!has_word(but_not, word->addr))
			vec_push(out, *word);
}

static void list_old(const struct checker *checker, struct object *object)
{
	list_words(&object->words, &object->next_words, &checker->change->old);
	/* In this order, the patches of each page stand together. */
	vec_sort(&object->replacements, address_compare);
	vec_foreach (replacement, &object->replacements) {
		const struct trampoline *planted = map_get(&object->trampolines, replacement->unit);

		if (planted)
			list_planted(checker, planted);
	}
}

static void change_no_more_words(struct object *object)
{
	size_t kept = 0;

	vec_foreach (word, &object->next_words)
		if (has_word(&object->words, word->addr))
			object->next_words.items[kept++] = *word;
	object->next_words.count = kept;
}

/* If none of its code is found, the object may have been unloaded and its memory used again. */
static void list_new(const struct checker *checker, struct object *object)
{
	bool some_is_found = false, some_differs = false;

	vec_foreach (replacement, &object->replacements) {
		if (!replacement->trampoline)
			continue;
		if (is_unchanged(checker, object, replacement->trampoline)) {
			some_is_found |= replacement->trampoline->windows.count > 0;
			list_fresh(checker, replacement->trampoline);
		} else {
			some_differs = true;
			refuse(replacement->trampoline,
			       "its code in memory differs from the file's");
		}
	}
	if (some_differs && !some_is_found)
		change_no_more_words(object);
	list_words(&object->next_words, &object->words, &checker->change->fresh);
}

static void list_patches(struct change *change, const struct patch_set *patch_set)
{
	struct checker checker = {.change = change, .patch_set = patch_set};

	vec_foreach (object, &patch_set->objects)
		list_old(&checker, *object);
	vec_foreach (record, &change->old)
		map_put(&checker.withdrawn, record->addr, record);
	vec_foreach (object, &patch_set->objects)
		list_new(&checker, *object);
	map_free(&checker.withdrawn);
	change->fresh_order = records_order(&change->fresh);
}

void change_record(const struct change *change, struct journal *journal)
{
	vec_foreach (record, &change->old)
		journal_remove(journal, record->addr);
	vec_foreach (record, &change->fresh)
		journal_add(journal, record);
}

bool change_stage(struct change *change, struct patch_set *patch_set, struct error *err)
{
	if (patch_set->is_agentless)
		vec_foreach (object, &patch_set->objects) {
			if ((*object)->replacements.count)
				place_agentless(*object);
		}
	else if (!write_all(patch_set, err))
		return false;
	list_patches(change, patch_set);
	change->has_journal = change->old.count + change->fresh.count > FEW_RECORDS;
	if (!change->has_journal)
		return true;
	journal_copy(&change->journal, &patch_set->journal);
	change_record(change, &change->journal);
	return patch_set->is_agentless ||
	       journal_write_ahead(&change->journal, &patch_set->memory,
	                           &patch_set->agent_mapping.config) ||
	       error_set_errno(err, errno, "cannot write to the target");
}

static bool code_is_as_checked(const struct change *change, const struct memory *memory)
{
	uint8_t page[MIN_PAGE_BYTES];

	map_foreach (entry, &change->pages)
		if (!memory_read(memory, entry->key * MIN_PAGE_BYTES, page, sizeof(page)) ||
		    memcmp(page, entry->value, sizeof(page)) != 0)
			return false;
	return true;
}

void change_check_again(struct change *change, struct patch_set *patch_set)
{
	if (code_is_as_checked(change, &patch_set->memory))
		return;
	change_free(change);
	list_patches(change, patch_set);
}

void change_free(struct change *change)
{
	vec_free(&change->old);
	vec_free(&change->fresh);
	free(change->fresh_order);
	change->fresh_order = NULL;
	map_free_with_values(&change->pages);
	journal_free(&change->journal);
	vec_foreach (trampoline, &change->retired)
		trampoline_release(*trampoline);
	vec_free(&change->retired);
	vec_foreach (claims, &change->retired_claims)
		claims_destroy(*claims);
	vec_free(&change->retired_claims);
	vec_free(&change->unused_rooms);
	change->has_journal = false;
}
