/* Says why a pattern matched nothing, and what to try. */
#include "symbols/pattern_private.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "symbols/debug_info.h"
#include "symbols/demangle.h"
#include "symbols/image_private.h"

enum {
	SUGGESTIONS = 4,
	OBJECTS_LISTED = 8,
	NAME_LENGTH_MAX = 120,
	NOT_NEAR = 100,
};

struct suggestions {
	struct {
		char *name;
		size_t distance;
	} best[SUGGESTIONS];
	size_t count;
};

static bool same_letter(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Edits that turn a into b, whatever the case; swapping two neighbours is one edit. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
	size_t rows[3][NAME_LENGTH_MAX + 1] = {0};

	for (size_t j = 0; j <= b_length; j++)
		rows[0][j] = j;
	for (size_t i = 1; i <= a_length; i++) {
		size_t *row = rows[i % 3], *above = rows[(i + 2) % 3], *second = rows[(i + 1) % 3];

		row[0] = i;
		for (size_t j = 1; j <= b_length; j++) {
			row[j] = MIN_OF(above[j], row[j - 1]) + 1;
			row[j] = MIN_OF(row[j], above[j - 1] + !same_letter(a[i - 1], b[j - 1]));
			if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
			    same_letter(a[i - 2], b[j - 1]))
				row[j] = MIN_OF(row[j], second[j - 2] + 1);
		}
	}
	return rows[a_length % 3][b_length];
}

static size_t distance_to(const char *wanted, const char *name)
{
	size_t wanted_length = strlen(wanted), length = strlen(name);
	size_t allowed = MIN_OF(1 + wanted_length / 5, (size_t)3);
	const char *inside = strcasestr(name, wanted);

	if (wanted_length > NAME_LENGTH_MAX || length > NAME_LENGTH_MAX)
		return NOT_NEAR;
	if (inside && inside > name && !inside[wanted_length] && strchr(":.", inside[-1]))
		return 0; /* only its class, namespace or package was left out */
	if (length <= wanted_length + allowed && wanted_length <= length + allowed) {
		size_t distance = edit_distance(wanted, wanted_length, name, length);

		if (distance <= allowed)
			return distance;
	}
	return inside && wanted_length >= 4 ? 3 + length - wanted_length : NOT_NEAR;
}

static void consider(struct suggestions *near, const char *name, size_t distance)
{
	size_t at = near->count;

	for (size_t i = 0; i < near->count; i++)
		if (!strcmp(near->best[i].name, name))
			return;
	while (at && near->best[at - 1].distance > distance)
		at--;
	if (at == SUGGESTIONS)
		return;
	if (near->count == SUGGESTIONS)
		free(near->best[--near->count].name);
	memmove(&near->best[at + 1], &near->best[at], (near->count++ - at) * sizeof(near->best[0]));
	near->best[at].name = mem_strdup(name);
	near->best[at].distance = distance;
}

static void search_image(struct suggestions *near, const char *wanted, struct image *img)
{
	size_t count;
	const struct name *names = image_names(img, &count);

	for (size_t i = 0; i < count; i++) {
		if (names[i].kind > NAME_IFUNC || name_cold_stem(names[i].text))
			continue;
		char *name = demangle_short(names[i].text);

		demangle_drop_templates(name);
		size_t distance = distance_to(wanted, name);

		if (distance < NOT_NEAR)
			consider(near, name, distance);
		free(name);
	}
}

static void suggest_names(const struct pattern *pattern, struct image *const *images, size_t count,
                          struct error *err)
{
	const char *start = pattern->function + strspn(pattern->function, "*");
	char *wanted = mem_strndup(start, strcspn(start, "*("));
	struct suggestions near = {0};

	for (size_t i = 0; i < count && *wanted; i++)
		if (pattern_wants_object(pattern, images[i]->path))
			search_image(&near, wanted, images[i]);
	for (size_t i = 0; i < near.count; i++) {
		error_append(err, "%s%s%s", i ? ", " : "; did you mean ", near.best[i].name,
		             i + 1 == near.count ? "?" : "");
		free(near.best[i].name);
	}
	if (!near.count)
		error_append(err, "; 'sonde list' shows the functions that there are.");
	free(wanted);
}

static void explain_address(const struct pattern *pattern, struct image *img, struct error *err)
{
	const struct code_range *range = image_range_at(img, pattern->addr);

	error_set(err, "no function starts at %s in %s", pattern->function, image_name(img));
	if (range && !range->is_plt)
		error_append(err, "; that address is inside the one at %s:0x%" PRIx64,
		             pattern->object, range->owner ? range->owner : range->addr);
	else
		error_append(err, "; give the address in the file, as objdump -d shows it, of a "
		                  "function that has a symbol or unwind information");
}

static void explain_object(const struct pattern *pattern, struct image *const *images, size_t count,
                           struct error *err)
{
	error_set(err, "no function matches '%s': no object named '%s' is loaded", pattern->text,
	          pattern->object);
	for (size_t i = 0; i < count && i < OBJECTS_LISTED; i++)
		error_append(err, "%s%s", i ? ", " : "; there are ", image_name(images[i]));
	if (count > OBJECTS_LISTED)
		error_append(err, " and %zu more", count - OBJECTS_LISTED);
}

/* The function exists, but not in the object that was named. */
static bool explain_elsewhere(const struct pattern *pattern, struct image *const *images,
                              size_t count, struct error *err)
{
	for (size_t i = 0; i < count && pattern->object; i++) {
		match_vec matches = {0};

		pattern_match(pattern, images[i], &matches);
		bool found = matches.count;

		matches_free(&matches);
		if (found) {
			error_append(err, "; did you mean %s:%s?", image_name(images[i]),
			             pattern->function);
			return true;
		}
	}
	return false;
}

static bool explain_inlined(const struct pattern *pattern, struct image *img, struct error *err)
{
	size_t count;
	const struct inlined_function *functions = debug_inlined_functions(img, &count);

	for (size_t i = 0; i < count; i++) {
		if (!pattern_matches_name(pattern, functions[i].raw))
			continue;
		char *name = demangle_short(functions[i].raw);
		char *callers = debug_inlined_callers(&functions[i]);

		error_append(err,
		             ": %s exists only inlined, in %s; trace a caller, or rebuild with "
		             "-fno-inline",
		             name, callers);
		free(name);
		free(callers);
		return true;
	}
	return false;
}

void pattern_explain_miss(const struct pattern *pattern, struct image *const *images, size_t count,
                          struct error *err)
{
	struct image *first = NULL; /* the program, unless the pattern names another object */

	for (size_t i = 0; i < count && !first; i++)
		if (pattern_wants_object(pattern, images[i]->path))
			first = images[i];
	if (!first && pattern->object) {
		explain_object(pattern, images, count, err);
		return;
	}
	if (pattern->is_address) {
		explain_address(pattern, first, err);
		return;
	}
	error_set(err, "no function matches '%s'", pattern->text);
	if (explain_elsewhere(pattern, images, count, err))
		return;
	for (size_t i = 0; i < count; i++)
		if (pattern_wants_object(pattern, images[i]->path) &&
		    explain_inlined(pattern, images[i], err))
			return;
	suggest_names(pattern, images, count, err);
	if (first && image_is_stripped(first) && !image_is_go(first))
		error_append(err,
		             " %s is stripped, so only the functions that it exports have names: "
		             "install "
		             "its debug symbols, set DEBUGINFOD_URLS, or write %s:0xADDRESS",
		             image_name(first), image_name(first));
}
