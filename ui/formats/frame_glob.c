#include "ui/formats/frame_glob.h"

#include <fnmatch.h>

#include "base/macros.h"
#include "base/mem.h"
#include "base/near.h"
#include "base/strings.h"
#include "symbols/lookup/name_path.h"

enum {
	PART_LEAST = 3,   /* a shorter word is part of too many names */
	PART_DISTANCE = 2 /* a name that holds the word ranks with one that has two typing errors */
};

/* Such as "[futex]". As a glob it would be a set of letters, which nobody means. */
static bool is_bracketed(const char *text)
{
	return *text == '[' && ends_with(text, "]") && !strpbrk(text + 1, "[*?");
}

static void read_lines(struct frame_glob *glob, const char *text)
{
	char *end;
	unsigned long first = strtoul(text, &end, 10), last = first;

	if (*end == '-')
		last = strtoul(end + 1, &end, 10);
	if (!*end && first <= last && last <= UINT32_MAX) {
		glob->first_line = (uint32_t)first;
		glob->last_line = (uint32_t)last;
	}
}

struct frame_glob frame_glob_parse(const char *text)
{
	struct frame_glob glob = {text,
	                          .pattern = is_bracketed(text) ? NULL : pattern_parse(text, NULL)};
	size_t before = glob.pattern ? strlen(text) - strlen(pattern_function(glob.pattern)) : 0;

	if (before) {
		glob.file = mem_strndup(text, before - 1);
		read_lines(&glob, text + before);
	}
	return glob;
}

void frame_glob_free(struct frame_glob *glob)
{
	pattern_free(glob->pattern);
	free(glob->file);
}

/* The name without the marks of a wait or of the kernel. The caller frees it. */
static char *bare_name(const char *name)
{
	if (is_bracketed(name))
		return mem_strndup(name + 1, strlen(name) - 2);
	return mem_strndup(name,
	                   strlen(name) - (ends_with(name, KERNEL_MARK) ? strlen(KERNEL_MARK) : 0));
}

/* So that '*::get' finds "Cache<int>::get(int) const". */
static bool fits_without_parameters(const char *glob, const char *name)
{
	struct name_path path;

	if (!name_path_parse(name, &path))
		return false;
	char *joined = name_path_join(&path, "::");
	bool fits = fnmatch(glob, joined, 0) == 0;

	free(joined);
	return fits;
}

struct name_verdict frame_glob_judge_name(const struct frame_glob *glob, const char *name)
{
	if (strcmp(glob->text, name) == 0 ||
	    (!is_bracketed(glob->text) && fnmatch(glob->text, name, 0) == 0))
		return (struct name_verdict){FIT_WHOLE, false};
	if (!glob->pattern || glob->first_line)
		return (struct name_verdict){glob->first_line ? FIT_WHOLE : FIT_NONE, true};

	char *bare = bare_name(name);
	enum name_fit fit = pattern_fit(glob->pattern, bare);

	if (!fit && pattern_is_glob(glob->pattern) &&
	    fits_without_parameters(pattern_function(glob->pattern), bare))
		fit = FIT_WHOLE;
	free(bare);
	return (struct name_verdict){fit, glob->file != NULL};
}

/* A file is matched by the end of its path. */
static bool is_in_file(const char *glob, const char *path)
{
	while (fnmatch(glob, path, 0) != 0) {
		path = strchr(path, '/');
		if (!path)
			return false;
		path++;
	}
	return true;
}

enum name_fit frame_glob_fit(const struct frame_glob *glob, const struct report_frame *frame,
                             struct name_verdict verdict)
{
	if (!verdict.fit || !verdict.needs_place)
		return verdict.fit;
	if (glob->first_line && (frame->line < glob->first_line || frame->line > glob->last_line))
		return FIT_NONE;
	if (strcmp(glob->file, "kernel") == 0 && ends_with(frame->name, KERNEL_MARK))
		return verdict.fit;
	return frame->file && is_in_file(glob->file, frame->file) ? verdict.fit : FIT_NONE;
}

static size_t distance_to_parts(const char *wanted, const char *name)
{
	struct name_path path;
	size_t least = NEAR_NOT;

	if (!name_path_parse(name, &path))
		return least;
	/* Each run of last parts, as in "get" and "Cache::get". */
	for (; path.count;
	     memmove(path.parts, path.parts + 1, --path.count * sizeof(*path.parts))) {
		char *joined = name_path_join(&path, strchr(wanted, ':') ? "::" : ".");
		size_t distance = near_distance(wanted, joined);

		least = MIN_OF(least, distance);
		free(joined);
	}
	return least;
}

size_t frame_glob_distance(const struct frame_glob *glob, const char *name)
{
	char *wanted = bare_name(glob->pattern ? pattern_function(glob->pattern) : glob->text);
	char *bare = bare_name(name), *end = wanted;

	for (const char *at = wanted; *at; at++)
		if (*at != '*')
			*end++ = *at;
	*end = '\0';

	size_t whole = near_distance(wanted, bare), parts = distance_to_parts(wanted, bare);
	size_t distance = MIN_OF(whole, parts);

	if (distance > PART_DISTANCE && strlen(wanted) >= PART_LEAST && strcasestr(bare, wanted))
		distance = PART_DISTANCE;
	/* "prase*" was meant for "parse_line". */
	if (distance == NEAR_NOT && ends_with(glob->text, "*") && strlen(wanted) > PART_LEAST &&
	    strlen(bare) > strlen(wanted)) {
		bare[strlen(wanted)] = '\0';
		distance = near_distance(wanted, bare);
	}
	free(bare);
	free(wanted);
	return glob->first_line ? NEAR_NOT : distance;
}
