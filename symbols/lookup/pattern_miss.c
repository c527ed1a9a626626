/* Says why a pattern matched nothing, and what to try. */
#include "symbols/lookup/pattern_private.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "base/error.h"
#include "base/mem.h"
#include "base/near.h"
#include "symbols/demangle.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/go_table.h"
#include "symbols/image_private.h"
#include "symbols/lookup/lines.h"

enum {
	SUGGESTIONS = 4,
	OBJECTS_LISTED = 8,
	PART_LENGTH_MIN = 4, /* for a name to be suggested because it contains the wanted one */
	PART_DISTANCE = 3,   /* which ranks it after the misspellings */
};

struct suggestions {
	struct {
		char *name;
		size_t distance;
	} best[SUGGESTIONS];
	size_t count;
};

static size_t distance_to(const char *wanted, const char *name)
{
	size_t wanted_length = strlen(wanted), length = strlen(name);
	const char *inside = strcasestr(name, wanted);

	if (wanted_length > NEAR_LENGTH_MAX || length > NEAR_LENGTH_MAX)
		return NEAR_NOT;
	if (inside && inside > name && !inside[wanted_length] && strchr(":.", inside[-1]))
		return 0; /* only its class, namespace or package was left out */
	size_t distance = near_distance(wanted, name);

	if (distance != NEAR_NOT)
		return distance;
	if (!inside || wanted_length < PART_LENGTH_MIN)
		return NEAR_NOT;
	return PART_DISTANCE + length - wanted_length;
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

		if (distance < NEAR_NOT)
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

		error_append(
		        err,
		        ": %s exists only inlined, in %s; sonde time --inlined probes its copies",
		        name, callers);
		free(name);
		free(callers);
		return true;
	}
	return false;
}

/* Whether the pattern may be meant for a method of a Java program. The launcher's library is there
 * before the virtual machine's. */
static bool may_be_java(const struct pattern *pattern, struct image *const *images, size_t count)
{
	if (pattern->object && !strstr(pattern->object, ".java"))
		return false;
	for (size_t i = 0; i < count; i++)
		if (strcmp(image_name(images[i]), "libjvm.so") == 0 ||
		    strcmp(image_name(images[i]), "libjli.so") == 0)
			return true;
	return false;
}

static void explain_java(const struct pattern *pattern, struct image *const *images, size_t count,
                         struct error *err)
{
	error_set(err, "no function matches '%s'", pattern->text);
	if (pattern->object || strchr(pattern->function, '.'))
		error_append(err, ".");
	else
		suggest_names(pattern, images, count, err);
	error_append(err,
	             " Java methods cannot be timed, because their compiled code moves. 'sonde "
	             "profile' shows where their time goes, and a script can time them with the "
	             "probes hotspot$target:::method-entry and method-return if java has "
	             "-XX:+DTraceMethodProbes");
}

/* Likewise for Node.js, whose program may be a small one that has yet to load V8. */
static bool may_be_javascript(const struct pattern *pattern, struct image *const *images,
                              size_t count)
{
	const char *file = pattern->object;

	if (pattern->is_address || (file && fnmatch("*.?([cm])[jt]s?(x)", file, FNM_EXTMATCH) != 0))
		return false;
	for (size_t i = 0; i < count; i++)
		if (fnmatch("node?(js)", image_name(images[i]), FNM_EXTMATCH) == 0 ||
		    image_export(images[i], "v8dbg_off_fp_function"))
			return true;
	return false;
}

static void explain_javascript(const struct pattern *pattern, struct image *const *images,
                               size_t count, struct error *err)
{
	error_set(err, "no function matches '%s'", pattern->text);
	if (pattern->object)
		error_append(err, ".");
	else
		suggest_names(pattern, images, count, err);
	error_append(
	        err,
	        " JavaScript functions cannot be timed, because their code moves. 'sonde profile' "
	        "shows where their time goes, and the slow calls of a native function show "
	        "which of them called it: try 'sonde time --slower 1ms uv_fs_read'");
}

void pattern_explain_miss(const struct pattern *pattern, struct image *const *images, size_t count,
                          struct error *err)
{
	struct image *first = NULL; /* the program, unless the pattern names another object */

	if (may_be_java(pattern, images, count)) {
		explain_java(pattern, images, count, err);
		return;
	}
	if (may_be_javascript(pattern, images, count)) {
		explain_javascript(pattern, images, count, err);
		return;
	}
	if (pattern_explain_lines(pattern, images, count, err))
		return;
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
	if (first && image_is_stripped(first) && go_table_is_unreadable(first))
		error_append(err,
		             " %s is a stripped Go program whose table of functions sonde cannot "
		             "read: build it without -ldflags=-s, or use a newer sonde",
		             image_name(first));
	else if (first && image_is_stripped(first) && !image_is_go(first))
		error_append(err,
		             " %s is stripped, so only the functions that it exports have names: "
		             "install its debug symbols, set DEBUGINFOD_URLS, or write "
		             "%s:0xADDRESS",
		             image_name(first), image_name(first));
}
