/* A whole name in one object wins over the last parts of a name in another: `read` is libc's, and
 * not the program's File::read. The caller of each function holds `matching`. */
#include "analyses/timing/private.h"
#include "symbols/image.h"
#include "symbols/lookup/pattern.h"
#include "tracer/proc/layout.h"

static bool has_whole_match(struct timing_request *request, const struct layout *layout)
{
	size_t count;
	const struct layout_object *objects = layout_objects(layout, &count);

	for (size_t i = 0; i < count && !request->has_whole_match; i++) {
		struct image *img = objects[i].image;

		if (!img || map_get(&request->images_searched, image_serial(img)))
			continue;
		map_put(&request->images_searched, image_serial(img), request);
		vec_foreach (pattern, &request->patterns)
			request->has_whole_match |=
			        pattern_wants_object(*pattern, objects[i].path) &&
			        pattern_has_whole_match(*pattern, img);
	}
	return request->has_whole_match;
}

/* Right after an exec, there is only the program, the loader and the vDSO. */
static bool awaits_libraries(const struct layout *layout)
{
	size_t count;
	const struct layout_object *objects = layout_objects(layout, &count);
	bool has_loader = false;

	for (size_t i = 0; i < count; i++) {
		if (!objects[i].is_program && !objects[i].is_loader && *objects[i].path != '[')
			return false;
		has_loader |= objects[i].is_loader;
	}
	return has_loader;
}

bool timing_has_no_symbol(const struct pattern *pattern, const struct layout *layout)
{
	size_t count;
	const struct layout_object *objects = layout_objects(layout, &count);
	match_vec matches = {0};

	if (awaits_libraries(layout) || pattern_is_glob(pattern))
		return false;
	for (size_t i = 0; i < count && !matches.count; i++)
		if (objects[i].image)
			pattern_match(pattern, objects[i].image, &matches);
	bool has_none = !matches.count;

	matches_free(&matches);
	return has_none;
}

bool timing_takes_partial_match(struct timing_request *request, struct timing_file *file,
                                const struct layout *layout)
{
	/* The others come from symbols, which are whole. */
	if (!request->is_typed || has_whole_match(request, layout))
		return false;
	if (awaits_libraries(layout) &&
	    (!file->provisional.count || *vec_last(&file->provisional) != request))
		vec_push(&file->provisional, request);
	return true;
}

static void retract(struct timing *timing, struct timing_row *row, struct timing_request *request)
{
	vec_remove_value(&row->requests, request);
	vec_remove_value(&row->exact_requests, request);
	timing_row_update(timing, row);
}

bool timing_settle_partial_matches(struct timing *timing, struct timing_file *file,
                                   const struct layout *layout)
{
	if (!file->provisional.count || awaits_libraries(layout))
		return !file->provisional.count;
	vec_foreach (request, &file->provisional) {
		if (!has_whole_match(*request, layout))
			continue;
		pthread_mutex_lock(&timing->lock);
		map_foreach (entry, &file->rows)
			retract(timing, entry->value, *request);
		pthread_mutex_unlock(&timing->lock);
	}
	vec_free(&file->provisional);
	return true;
}
