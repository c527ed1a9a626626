#include "analyses/watch/catalogue.h"

#include <inttypes.h>
#include <string.h>

#include "analyses/timing/kernel_rows.h"
#include "analyses/watch/offer.h"
#include "analyses/watch/sources.h"
#include "analyses/watch/stacks.h"
#include "base/dict.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "engine/loaded.h"
#include "kernel/functions.h"
#include "report/kinds/time.h"
#include "symbols/demangle.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/go_table.h"
#include "symbols/image.h"
#include "symbols/lookup/pattern.h"
#include "tracer/proc/layout.h"

#define UNNAMED_WEIGHT 0.1

enum {
	LOCATIONS_MOST = 200 /* looked up for one offer */
};

struct entry {
	uint64_t addr; /* 0 if it is only inlined */
	char *name;
	const char *raw;
	bool is_ifunc;
	const struct inlined_function *inlined; /* if it is only inlined */
	bool has_copies;
};

struct image_index {
	struct image *image;
	bool is_program, has_inlined;
	VEC(struct entry) entries;
};

struct hit {
	const struct image_index *index;
	struct entry entry; /* borrowed */
	const struct sampled *sampled;
	bool is_exact, is_prefix;
};

struct finder {
	const struct catalogue_search *search;
	struct pattern *pattern; /* NULL if the text is not a pattern */
	const char *text;        /* without "OBJECT:" */
	struct dict sampled;     /* by object and address */
	struct map seen_images;
	VEC(struct hit) hits;
};

char *catalogue_pattern(const struct image *image, uint64_t addr)
{
	return mem_printf("%s:0x%" PRIx64, image_name(image), addr);
}

static struct image_index *index_of(struct catalogue *catalogue, const struct layout_object *object)
{
	struct image_index *index = map_get(&catalogue->indexes, image_serial(object->image));

	if (index)
		return index;

	struct pattern *everything = pattern_parse("*", NULL);
	match_vec matches = {0};
	struct map copied = {0};

	index = mem_zalloc(sizeof(*index));
	index->image = image_retain(object->image);
	index->is_program = object->is_program;
	pattern_match(everything, index->image, &matches);
	vec_foreach (match, &matches)
		if (match->copy_of)
			map_put(&copied, match->copy_of, match);
	vec_foreach (match, &matches)
		if (match->raw && !match->copy_of)
			vec_push(&index->entries,
			         (struct entry){match->addr, mem_strdup(match->name), match->raw,
			                        match->is_ifunc,
			                        .has_copies = map_get(&copied, match->addr)});
	map_free(&copied);
	matches_free(&matches);
	pattern_free(everything);
	map_put(&catalogue->indexes, image_serial(index->image), index);
	return index;
}

/* Adds the functions that exist only inlined. A library's are left out, since they would only be
 * noise. */
static void add_inlined(struct image_index *index, struct watch_sources *sources)
{
	size_t count;

	if (!index->is_program || index->has_inlined || !watch_sources_ready(sources, index->image))
		return;

	const struct inlined_function *functions = debug_inlined_functions(index->image, &count);

	index->has_inlined = true;
	for (size_t i = 0; i < count; i++)
		if (!functions[i].has_own_code)
			vec_push(&index->entries, (struct entry){.name = demangle(functions[i].raw),
			                                         .raw = functions[i].raw,
			                                         .inlined = &functions[i]});
}

void catalogue_free(struct catalogue *catalogue)
{
	map_foreach (item, &catalogue->indexes) {
		struct image_index *index = item->value;

		vec_foreach (entry, &index->entries)
			free(entry->name);
		vec_free(&index->entries);
		image_close(index->image);
		free(index);
	}
	map_free(&catalogue->indexes);
}

static void consider(struct finder *finder, const struct image_index *index,
                     const struct entry *entry)
{
	bool is_glob = finder->pattern && pattern_is_glob(finder->pattern);
	const char *found = strcasestr(entry->name, finder->text);

	if (is_glob ? !entry->addr || !entry->raw ||
	                      !pattern_matches_name(finder->pattern, entry->raw)
	            : !found && !(finder->pattern && entry->raw &&
	                          pattern_matches_name(finder->pattern, entry->raw)))
		return;
	vec_push(&finder->hits,
	         (struct hit){.index = index,
	                      .entry = *entry,
	                      .sampled = dict_get(&finder->sampled,
	                                          dict_text(image_name(index->image), entry->addr)),
	                      .is_exact = strcmp(entry->name, finder->text) == 0,
	                      .is_prefix = found == entry->name});
}

static void search_index(struct finder *finder, const struct image_index *index)
{
	if (finder->pattern && !pattern_wants_object(finder->pattern, image_path(index->image)))
		return;
	vec_foreach (entry, &index->entries)
		consider(finder, index, entry);
	vec_foreach (sampled, &finder->search->ranking->functions)
		if (sampled->image == index->image && !sampled->is_named)
			consider(finder, index,
			         &(struct entry){.addr = sampled->addr,
			                         .name = (char *)sampled->name});
}

static void advise(const struct image_index *index, struct watch_offer *offer)
{
	/* Java's launcher is stripped, but that is not why its methods are missing. */
	if (strcmp(image_name(index->image), "libjvm.so") == 0) {
		free(offer->advice);
		offer->advice =
		        mem_strdup("Java methods cannot be timed, because their compiled code "
		                   "moves. They show among the callers of these functions, "
		                   "and in 'sonde profile'.");
	}
	if (offer->advice || !index->is_program || !image_is_stripped(index->image) ||
	    (image_is_go(index->image) && !go_table_is_unreadable(index->image)))
		return;
	offer->advice = mem_printf("%s is stripped, so only exported and library functions have "
	                           "names. For the rest, install its debug symbols or set "
	                           "DEBUGINFOD_URLS.",
	                           image_name(index->image));
}

static void search_layout(struct catalogue *catalogue, struct finder *finder,
                          const struct layout *layout, struct watch_offer *offer)
{
	size_t count;
	const struct layout_object *objects = layout_objects(layout, &count);

	for (size_t i = 0; i < count; i++) {
		if (!objects[i].image || objects[i].path[0] == '[' ||
		    map_get(&finder->seen_images, image_serial(objects[i].image)))
			continue;

		struct image_index *index = index_of(catalogue, &objects[i]);

		map_put(&finder->seen_images, image_serial(index->image), index);
		add_inlined(index, finder->search->sources);
		advise(index, offer);
		search_index(finder, index);
		offer->total += index->entries.count;
	}
}

/* A function without a name counts for less, since its address tells the user little. */
static double score_of(const struct hit *hit)
{
	const struct sampled *sampled = hit->sampled;

	return sampled ? sampled->score * (sampled->is_named ? 1 : UNNAMED_WEIGHT) : 0;
}

/* Orders the functions that have no score: first those in which idle threads wait, and then the
 * others that were on a stack, such as main. */
static int presence_of(const struct hit *hit)
{
	return hit->sampled ? 2 * hit->sampled->is_blocking + hit->sampled->is_named : 0;
}

static int compare_hits(const void *left, const void *right)
{
	const struct hit *a = left, *b = right;
	int orders[] = {
	        b->is_exact - a->is_exact,
	        COMPARE(score_of(b), score_of(a)),
	        presence_of(b) - presence_of(a),
	        !a->entry.addr - !b->entry.addr,
	        b->index->is_program - a->index->is_program,
	        b->is_prefix - a->is_prefix,
	        (a->entry.name[0] == '_') - (b->entry.name[0] == '_'),
	};

	for (size_t i = 0; i < ARRAY_SIZE(orders); i++)
		if (orders[i])
			return orders[i];

	int by_name = strcmp(a->entry.name, b->entry.name);

	return by_name ? by_name : COMPARE(a->entry.addr, b->entry.addr);
}

static char *note_of(const struct hit *hit, struct watch_sources *sources, bool locate)
{
	struct image *image = hit->index->image;
	struct source_line line;

	if (hit->entry.inlined) {
		char *callers = debug_inlined_callers(hit->entry.inlined);
		char *note = mem_printf("inlined in %s", callers);

		free(callers);
		return note;
	}
	if (hit->sampled && hit->sampled->is_blocking)
		return mem_strdup("a thread waits here");
	if (locate && watch_sources_ready(sources, image) &&
	    debug_line_at(image, hit->entry.addr, &line))
		return mem_printf("%s:%u", basename(line.file), line.line);
	return mem_strdup("");
}

/* An ifunc goes by name, since its address is only that of its resolver. So does a function
 * that is only inlined. */
static char *pattern_of(const struct hit *hit)
{
	if (hit->entry.is_ifunc || hit->entry.inlined)
		return mem_printf("%s:%s", image_name(hit->index->image), hit->entry.raw);
	if (hit->entry.has_copies) { /* an address would name only one of them */
		char *owner = demangle_owner(hit->entry.raw);
		char *pattern = mem_printf("%s:%s", image_name(hit->index->image), owner);

		free(owner);
		return pattern;
	}
	return catalogue_pattern(hit->index->image, hit->entry.addr);
}

/* An ifunc is traced at another address than its symbol's, so it is found by name. */
static bool is_traced_by_name(const struct report *traced, const char *object, const char *name)
{
	vec_foreach (function, &report_time(traced)->functions)
		if (strcmp(function->name, name) == 0 && strcmp(function->object, object) == 0)
			return true;
	return false;
}

static void make_offer(const struct finder *finder, struct watch_offer *offer)
{
	const struct report *report = finder->search->traced;
	struct dict traced = {0}; /* by object and address */

	vec_foreach (function, &report_time(report)->functions)
		dict_add(&traced, dict_text(function->object, function->address));
	for (size_t i = 0; i < MIN_OF(finder->hits.count, finder->search->limit); i++) {
		const struct hit *hit = &finder->hits.items[i];
		const char *object = image_name(hit->index->image);
		bool is_traced =
		        hit->entry.is_ifunc || hit->entry.inlined
		                ? is_traced_by_name(report, object, hit->entry.name)
		                : dict_find(&traced, dict_text(object, hit->entry.addr)) != NULL;

		vec_push(&offer->functions,
		         (struct offered_function){
		                 .name = mem_strdup(hit->entry.name),
		                 .object = mem_strdup(object),
		                 .pattern = pattern_of(hit),
		                 .note = note_of(hit, finder->search->sources, i < LOCATIONS_MOST),
		                 .on_stack_percent = hit->sampled ? hit->sampled->percent : 0,
		                 .traced = is_traced});
	}
	dict_free(&traced);
}

/* "libc:" is not yet a pattern, and means all of that object. */
static void parse_text(struct finder *finder, const char *text)
{
	size_t length = strlen(text);
	bool is_object = length > 1 && strchr(text, ':') == text + length - 1;
	char *whole = mem_printf("%s%s", text, is_object ? "*" : "");

	finder->pattern = pattern_parse(whole, NULL);
	finder->text = finder->pattern ? pattern_function(finder->pattern) : text;
	free(whole);
}

static void offer_kernel_function(const struct catalogue_search *search,
                                  const struct kernel_function *function, struct watch_offer *offer)
{
	vec_push(&offer->functions,
	         (struct offered_function){
	                 .name = mem_strdup(function->name),
	                 .object = mem_strdup("kernel"),
	                 .pattern = mem_printf(KERNEL_PREFIX "%s", function->name),
	                 .note = mem_strdup(strcmp(function->module, "vmlinux") ? function->module
	                                                                        : ""),
	                 .traced = is_traced_by_name(search->traced, "kernel", function->name)});
}

/* The function of the very name comes first, then those that start with the text. */
static void search_kernel(const struct catalogue_search *search, struct watch_offer *offer)
{
	bool has_prefix = kernel_rows_is_pattern(search->text);
	const char *text = search->text + (has_prefix ? strlen(KERNEL_PREFIX) : 0);
	bool is_glob = strpbrk(text, "*?[");
	char *glob = mem_printf(is_glob ? "%s" : "*%s*", text);
	struct kernel_functions functions = {0};

	if (has_prefix || (*text && !is_glob))
		kernel_functions_find(NULL, glob, &functions);
	for (int rank = 0; rank < 3; rank++) {
		vec_foreach (function, &functions.found) {
			const char *name = function->name;
			int own = !!strcmp(name, text) + !starts_with(name, text);

			if (own != rank || (function > functions.found.items &&
			                    strcmp(function[-1].name, name) == 0))
				continue;
			if (offer->matched++ < search->limit)
				offer_kernel_function(search, function, offer);
		}
	}
	offer->total = offer->matched;
	offer->is_glob = is_glob;
	if (!has_prefix && !offer->advice)
		offer->advice = mem_strdup("The kernel's functions are listed as you type. For a "
		                           "program's, type OBJECT:NAME and press Enter.");
	vec_free(&functions.found);
	free(glob);
}

static void search_objects(struct catalogue *catalogue, const struct catalogue_search *search,
                           struct watch_offer *offer)
{
	struct finder finder = {.search = search};
	struct loaded loaded = loaded_read(search->engine);

	parse_text(&finder, search->text);
	vec_foreach (sampled, &search->ranking->functions)
		dict_put(&finder.sampled, dict_text(image_name(sampled->image), sampled->addr),
		         sampled);
	vec_foreach (process, &loaded.processes)
		if (process->traced)
			search_layout(catalogue, &finder, process->layout, offer);
	vec_sort(&finder.hits, compare_hits);
	make_offer(&finder, offer);
	offer->matched = finder.hits.count;
	offer->total = MAX_OF(offer->total, offer->matched);
	offer->is_glob = finder.pattern && pattern_is_glob(finder.pattern) &&
	                 strcmp(pattern_text(finder.pattern), search->text) == 0;
	loaded_free(&loaded);
	vec_free(&finder.hits);
	dict_free(&finder.sampled);
	map_free(&finder.seen_images);
	pattern_free(finder.pattern);
}

void catalogue_search(struct catalogue *catalogue, const struct catalogue_search *search,
                      struct watch_offer *offer)
{
	if (search->engine)
		search_objects(catalogue, search, offer);
	if (!search->engine || (!offer->matched && kernel_rows_is_pattern(search->text)))
		search_kernel(search, offer);
}
