/* The files that rows belong to. A row outlasts the programs that had its function, but the file's
 * image does not. It is closed once no process has the file, and opened again if one loads it. */
#include <string.h>

#include "analyses/timing/private.h"
#include "base/mem.h"
#include "symbols/dwarf/inlined.h"
#include "symbols/image.h"
#include "symbols/lookup/go_source.h"

static uint64_t key_of(const char *path)
{
	return map_hash(path, strlen(path), 0);
}

/* With no build id, only the same image proves that a path still holds the same code. */
static bool is_file_of(const struct timing_file *file, const char *path, const struct image *img)
{
	return strcmp(file->path, path) == 0 &&
	       (file->serial == image_serial(img) ||
	        (*file->build_id && strcmp(file->build_id, image_build_id(img)) == 0));
}

static void set_image(struct timing *timing, struct timing_file *file, struct image *img)
{
	struct image *old = file->image;

	pthread_mutex_lock(&timing->lock);
	file->image = img ? image_retain(img) : NULL;
	pthread_mutex_unlock(&timing->lock);
	image_close(old);
}

struct timing_file *timing_find_file(struct timing *timing, const char *path, struct image *img)
{
	struct timing_file *first = map_get(&timing->files, key_of(path)), *file = first;

	while (file && !is_file_of(file, path, img))
		file = file->next_of_path;
	if (!file) {
		file = mem_zalloc(sizeof(*file));
		*file = (struct timing_file){.path = mem_strdup(path),
		                             .build_id = mem_strdup(image_build_id(img)),
		                             .next_of_path = first};
		map_put(&timing->files, key_of(path), file);
	}
	if (!file->image)
		vec_push(&timing->open_files, file);

	/* A debug file that came late has names that no request has been tried on. */
	bool has_new_names = image_with_names(img) != img && !file->has_late_names;

	if (has_new_names) {
		file->has_late_names = true;
		file->requests_applied = 0;
	}
	if (!file->image || image_is_retired(file->image) || has_new_names) {
		file->serial = image_serial(img);
		set_image(timing, file, img);
	}
	return file;
}

static void free_file(struct timing_file *file)
{
	free(file->path);
	free(file->build_id);
	image_close(file->image);
	map_free(&file->rows);
	map_free(&file->ifuncs);
	map_free(&file->copies);
	vec_free(&file->provisional);
	free(file);
}

static void forget_file(struct timing *timing, struct timing_file *file)
{
	uint64_t key = key_of(file->path);
	struct timing_file *first = map_remove(&timing->files, key), **place = &first;

	while (*place != file)
		place = &(*place)->next_of_path;
	*place = file->next_of_path;
	if (first)
		map_put(&timing->files, key, first);
	free_file(file);
}

/* What a report says of a function's inlined copies that have no probes; NULL if there are none. */
static char *describe_unseen(struct image *img, uint64_t addr, const char *name)
{
	const struct inlined_function *function = debug_inlined_at(img, addr);
	inlined_copies_vec all =
	        go_source_is_needed(img) ? go_source_inlined(img) : (inlined_copies_vec){0};
	const struct inlined_copies *copies = function ? debug_inlined_copies(img, function)
	                                               : go_source_inlined_named(&all, name);
	char *callers = function ? debug_inlined_callers(function) : NULL, *text = NULL;

	if (copies)
		text = mem_printf(
		        "%zu inlined %s%s%s went unseen: add --inlined to count those calls",
		        copies->count, copies->count == 1 ? "copy" : "copies",
		        callers ? " in " : "", callers ?: "");
	free(callers);
	go_source_inlined_free(&all);
	return text;
}

void timing_look_up_source(struct timing *timing, struct timing_row *row)
{
	uint64_t addr;
	struct image *img = row->has_source ? NULL : timing_row_image(timing, row->id, &addr);
	struct source_line line;

	if (!img)
		return;
	row->has_source = true;
	if (row->has_function && debug_line_at(img, addr, &line))
		row->location = mem_printf("%s:%u", line.file, line.line);
	const struct code_range *range = image_range_at(img, addr);

	if (!row->region && !timing->options.inlined)
		row->unseen_copies = describe_unseen(
		        img, addr, range && range->symbol ? range->symbol->name : NULL);
	image_close(img);
}

/* Reads the source lines of the functions that were named exactly, before their file is closed. */
static void look_up_sources(struct timing *timing, const struct timing_file *file)
{
	VEC(struct timing_row *) rows = {0};

	pthread_mutex_lock(&timing->lock);
	map_foreach (entry, &file->rows)
		if (timing_row_is_exact(entry->value) && timing->early_lookups < LOOKUPS_MOST) {
			timing->early_lookups++;
			vec_push(&rows, entry->value);
		}
	pthread_mutex_unlock(&timing->lock);
	vec_foreach (row, &rows)
		timing_look_up_source(timing, *row);
	vec_free(&rows);
}

void timing_close_retired_files(struct timing *timing)
{
	/* If the worker is matching names, which may take long, the next round will do. */
	if (pthread_mutex_trylock(&timing->matching))
		return;
	for (size_t i = timing->open_files.count; i--;) {
		struct timing_file *file = timing->open_files.items[i];

		if (!image_is_retired(file->image))
			continue;
		vec_swap_remove(&timing->open_files, i);
		if (file->rows.count || file->ifuncs.count) {
			look_up_sources(timing, file);
			set_image(timing, file, NULL);
		} else {
			forget_file(timing, file);
		}
	}
	pthread_mutex_unlock(&timing->matching);
}

void timing_free_files(struct timing *timing)
{
	map_foreach (entry, &timing->files)
		for (struct timing_file *file = entry->value, *next; file; file = next) {
			next = file->next_of_path;
			free_file(file);
		}
	map_free(&timing->files);
	vec_free(&timing->open_files);
}
