#include "symbols/lookup/lines.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/image.h"
#include "symbols/lookup/go_source.h"

static bool take_number(const char **text, unsigned *out)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	unsigned long number = strtoul(*text, &end, 10);

	*out = (unsigned)MIN_OF(number, UINT_MAX);
	*text = end;
	return true;
}

/* Returns the colon before the numbers, or NULL. */
static const char *parse_numbers(const struct pattern *pattern, struct line_range *out)
{
	const char *colon = strrchr(pattern_text(pattern), ':'), *at = colon ? colon + 1 : "";

	if (!colon || !take_number(&at, &out->first) || colon == pattern_text(pattern) ||
	    colon[-1] == ':')
		return NULL;
	out->last = out->first;
	if (*at == '-' && (at++, !take_number(&at, &out->last)))
		return NULL;
	return *at ? NULL : colon;
}

static bool names_object(const struct pattern *pattern)
{
	return strchr(pattern_function(pattern), ':');
}

bool pattern_lines(const struct pattern *pattern, struct line_range *out)
{
	const char *colon = parse_numbers(pattern, out);
	const char *file =
	        names_object(pattern) ? pattern_function(pattern) : pattern_text(pattern);

	if (colon)
		out->file = mem_strndup(file, (size_t)(colon - file));
	return colon;
}

bool pattern_wants_lines_in(const struct pattern *pattern, const char *path)
{
	return parse_numbers(pattern, &(struct line_range){0}) &&
	       (!names_object(pattern) || pattern_wants_object(pattern, path));
}

bool lines_are_known(struct image *img)
{
	return debug_info_exists(img) || go_source_is_needed(img);
}

void lines_find(struct image *img, const struct line_range *lines, struct line_search *out)
{
	if (go_source_is_needed(img))
		go_source_find_lines(img, lines, out);
	else
		debug_find_lines(img, lines, out);
}

static void offer_nearest(const struct line_range *lines, const struct line_search *near,
                          struct error *err)
{
	if (lines->first == lines->last)
		error_set(err, "line %u of %s has no code", lines->first, lines->file);
	else
		error_set(err, "lines %u to %u of %s have no code", lines->first, lines->last,
		          lines->file);
	if (near->before && near->after)
		error_append(err, "; the nearest that have some are %s:%u and %s:%u", lines->file,
		             near->before, lines->file, near->after);
	else
		error_append(err, "; the nearest that has some is %s:%u", lines->file,
		             near->before ?: near->after);
}

bool pattern_explain_lines(const struct pattern *pattern, struct image *const *images, size_t count,
                           struct error *err)
{
	struct line_search near = {0};
	struct image *first = NULL;
	struct line_range lines;

	for (size_t i = 0; i < count && !first; i++)
		if (pattern_wants_lines_in(pattern, image_path(images[i])))
			first = images[i];
	if (!first || !pattern_lines(pattern, &lines))
		return false;
	for (size_t i = 0; i < count; i++)
		if (pattern_wants_lines_in(pattern, image_path(images[i])))
			lines_find(images[i], &lines, &near);
	if (lines.first > lines.last)
		error_set(err, "the lines of '%s' are backwards: write %s:%u-%u",
		          pattern_text(pattern), lines.file, lines.last, lines.first);
	else if (near.code.count)
		error_set(err, "the code of '%s' is never reached, or lies in no function",
		          pattern_text(pattern));
	else if (near.before || near.after)
		offer_nearest(&lines, &near, err);
	else if (!lines_are_known(first))
		error_set(err,
		          "cannot find '%s': %s has no debug information; build it with -g, or "
		          "install its debug symbols",
		          pattern_text(pattern), image_name(first));
	else
		error_set(
		        err,
		        "cannot find '%s': no code comes from a source file whose path ends in %s; "
		        "check the name, and that the file is built with -g",
		        pattern_text(pattern), lines.file);
	vec_free(&near.code);
	free((char *)lines.file);
	return true;
}
