/* sonde list: what can be probed, and how. */
#include <errno.h>
#include <string.h>

#include "analyses/timing/kernel_rows.h"
#include "analyses/timing/python_names.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/strings.h"
#include "base/text.h"
#include "breakpoints/plan/survey.h"
#include "breakpoints/regions/matching.h"
#include "kernel/functions.h"
#include "symbols/image.h"
#include "symbols/lookup/pattern.h"
#include "ui/cli/commands.h"
#include "ui/cli/objects.h"
#include "ui/client/say.h"
#include "ui/formats/listing.h"

enum {
	SOURCE_SIZE_MAX = 64 << 20
};

struct list_config {
	word_vec words;
	bool inlined;
};

struct wanted {
	struct pattern *pattern;
	bool matched;
	bool is_in_kernel;
	bool is_weighed, has_whole_match; /* in any of the images */
};

struct listing {
	image_vec images;
	const char *python_file; /* which is listed in place of images, or NULL */
	bool is_running, wants_inlined;
	VEC(struct wanted) wanted;
	listing_entry_vec entries;
};

static int compare_entries(const void *left, const void *right)
{
	const struct match *a = &((const struct listing_entry *)left)->match;
	const struct match *b = &((const struct listing_entry *)right)->match;
	int order = strcmp(a->name, b->name);

	return order ? order : COMPARE(a->addr, b->addr);
}

static struct verdict judge(struct survey *survey, struct image *img,
                            const struct region_match *found)
{
	const struct match *match = &found->match;
	const struct region *region = found->region;
	struct verdict verdict = {PROBE_NONE, NULL};

	if (found->has_function)
		verdict = match->is_ifunc ? survey_ifunc(survey, img, match->addr)
		                          : survey_function(survey, match->addr);
	if (region)
		verdict_add(&verdict,
		            survey_edges(survey, region->probes.items, region->probes.count));
	return verdict;
}

static void list_matches(struct listing *listing, struct image *img, region_match_vec *matches)
{
	struct survey *survey = survey_open(img);
	size_t first = listing->entries.count;
	struct map seen = {0};

	if (listing->is_running)
		survey_as_running(survey);
	vec_foreach (found, matches) {
		struct match *match = &found->match;
		/* An ifunc and its resolver are two functions at one address. */
		uint64_t key = 2 * region_match_key(found) + match->is_ifunc;

		size_t place = (uintptr_t)map_get(&seen, key);

		if (place) {
			listing->entries.items[place - 1].match.is_exact |= match->is_exact;
			continue;
		}
		map_put(&seen, key, (void *)(listing->entries.count + 1));
		vec_push(&listing->entries,
		         (struct listing_entry){*match, found->region,
		                                found->region ? region_caveat(found->region) : NULL,
		                                image_name(img),
		                                .verdict = judge(survey, img, found)});
		match->name = match->note = NULL;
		found->region = NULL;
	}
	qsort(listing->entries.items + first, listing->entries.count - first,
	      sizeof(struct listing_entry), compare_entries);
	map_free(&seen);
	survey_close(survey);
}

/* A whole name in one object wins over partial matches in the others. */
static bool is_outdone(const struct listing *listing, struct wanted *wanted)
{
	vec_foreach (img, &listing->images)
		if (!wanted->is_weighed && !wanted->has_whole_match)
			wanted->has_whole_match =
			        pattern_wants_object(wanted->pattern, image_path(*img)) &&
			        pattern_has_whole_match(wanted->pattern, *img);
	wanted->is_weighed = true;
	return wanted->has_whole_match;
}

static void drop_last(region_match_vec *matches, size_t count)
{
	region_match_vec dropped = {0};

	while (count--)
		vec_push(&dropped, matches->items[--matches->count]);
	region_matches_free(&dropped);
}

/* The second try looks for what nothing has matched among the libraries' inlined functions. */
static void list_image(struct listing *listing, struct image *img, bool is_second_try)
{
	region_match_vec matches = {0};
	bool is_program = !listing->is_running || !strstr(image_name(img), ".so");

	vec_foreach (wanted, &listing->wanted) {
		size_t before = matches.count;

		if (wanted->is_in_kernel)
			continue;
		if (is_second_try && (wanted->matched || is_program || listing->wants_inlined))
			continue;
		region_pattern_match(wanted->pattern, img, image_path(img),
		                     region_pattern_copies(wanted->pattern, listing->wants_inlined,
		                                           is_program || is_second_try),
		                     &matches);
		wanted->matched |= matches.count > before;
		if (matches.count > before && matches.items[before].match.is_partial &&
		    is_outdone(listing, wanted))
			drop_last(&matches, matches.count - before);
	}
	if (matches.count)
		list_matches(listing, img, &matches);
	region_matches_free(&matches);
}

static bool list_python_file(struct listing *listing, const char *path, struct error *err)
{
	python_definition_vec definitions = {0};
	struct buffer source = {0};
	bool is_read = file_read(path, SOURCE_SIZE_MAX, &source) ||
	               error_set_errno(err, errno, "cannot read %s", path);

	listing->python_file = path;
	if (is_read)
		python_definitions(buffer_text(&source), &definitions);
	vec_foreach (each, &definitions) {
		bool is_wanted = false;

		vec_foreach (wanted, &listing->wanted)
			if (python_pattern_fits_name(wanted->pattern, each->name))
				is_wanted = wanted->matched = true;
		if (is_wanted)
			vec_push(&listing->entries,
			         (struct listing_entry){
			                 .match = {.name = each->name,
			                           .note = mem_printf("line %u", each->line)},
			                 .object = basename(path),
			                 .verdict.engine = PROBE_JUMP});
		else
			free(each->name);
	}
	vec_free(&definitions);
	buffer_free(&source);
	return is_read;
}

static char *describe_kernel_function(const struct kernel_function *function)
{
	struct buffer text = {0};

	if (strcmp(function->module, "vmlinux") != 0)
		buffer_printf(&text, "; in module %s", function->module);
	if (strchr(function->symbol, '.'))
		buffer_printf(&text, "; the copy %s, timed with the function", function->symbol);
	else if (strcmp(function->symbol, function->name) != 0)
		buffer_printf(&text, "; an alias of %s", function->symbol);
	if (function->address)
		buffer_printf(&text, "; timed with its namesakes");
	char *note = text.size ? mem_strdup(text.data + strlen("; ")) : NULL;

	buffer_free(&text);
	return note;
}

static void list_kernel(struct listing *listing, struct wanted *wanted)
{
	struct kernel_functions functions = {0};

	wanted->matched = kernel_rows_find(pattern_text(wanted->pattern), &functions, NULL);
	vec_foreach (function, &functions.found)
		vec_push(&listing->entries,
		         (struct listing_entry){
		                 .match = {.addr = function->address,
		                           .name = mem_strdup(function->name),
		                           .raw = function->symbol,
		                           .note = describe_kernel_function(function)},
		                 .object = "kernel",
		                 .is_in_kernel = true});
	if (functions.unsafe_count && wanted->matched)
		say("%s more are not safe to probe", text_count(functions.unsafe_count).text);
	vec_free(&functions.found);
}

static bool read_processes(const struct options *options, image_vec *images, struct error *err)
{
	struct buffer problems = {0};
	pid_vec pids = {0};
	bool ok = options_find_targets(options, &pids, err);

	vec_foreach (pid, &pids)
		ok = ok && objects_add_process(images, *pid, &problems, err);
	if (ok && !images->count)
		ok = error_set(err, "%s",
		               problems.size ? problems.data : "the process has no code to list");
	else if (problems.size)
		say("%s", problems.data);
	buffer_free(&problems);
	vec_free(&pids);
	return ok;
}

static bool read_file(struct listing *listing, const char *path, struct error *err)
{
	return ends_with(path, ".py") ? list_python_file(listing, path, err)
	                              : objects_add_file(&listing->images, path, err);
}

static bool add_pattern(struct listing *listing, const char *text, struct error *err)
{
	struct pattern *pattern = pattern_parse(text, err);

	if (pattern)
		vec_push(&listing->wanted, (struct wanted){.pattern = pattern});
	return pattern;
}

static int print_listing(const struct options *options, struct listing *listing,
                         struct output *output)
{
	struct buffer text = {0};
	struct error err;
	int status = EXIT_SUCCESS;

	vec_foreach (img, &listing->images)
		list_image(listing, *img, false);
	vec_foreach (img, &listing->images)
		list_image(listing, *img, true);
	vec_foreach (wanted, &listing->wanted)
		if (wanted->is_in_kernel)
			list_kernel(listing, wanted);
	if (options->format == FORMAT_JSON)
		listing_render_json(&listing->entries, &text);
	else if (options->format == FORMAT_CSV)
		listing_render_csv(&listing->entries, &text);
	else
		listing_render_table(&listing->entries, output_columns(output), &text);
	if (!output_write(output, buffer_text(&text), text.size, &err))
		status = say_output_failure(&err);
	buffer_free(&text);
	vec_foreach (wanted, &listing->wanted) {
		if (wanted->matched)
			continue;
		if (listing->python_file)
			error_set(&err, "%s defines no function that matches '%s'",
			          listing->python_file, pattern_text(wanted->pattern));
		else if (python_pattern_is(wanted->pattern))
			error_set(&err, "Python functions are listed from their source, as in "
			                "'sonde list app.py'");
		else if (wanted->is_in_kernel)
			kernel_rows_find(pattern_text(wanted->pattern),
			                 &(struct kernel_functions){0}, &err);
		else
			pattern_explain_miss(wanted->pattern, listing->images.items,
			                     listing->images.count, &err);
		status = say_failure(&err);
	}
	return status;
}

/* An object that is called "kernel" keeps that name. */
static void find_kernel_patterns(struct listing *listing)
{
	vec_foreach (wanted, &listing->wanted) {
		wanted->is_in_kernel = kernel_rows_is_pattern(pattern_text(wanted->pattern));
		vec_foreach (img, &listing->images)
			wanted->is_in_kernel &=
			        !pattern_wants_object(wanted->pattern, image_path(*img));
	}
}

static int list(const struct options *options, struct listing *listing)
{
	const struct list_config *config = options->config;
	const word_vec *words = &config->words;
	bool of_processes = options_have_target(options);
	bool of_file = !of_processes && !(words->count && kernel_rows_is_pattern(words->items[0]));
	struct error err;

	if (of_file && !words->count)
		return say_usage(options->command, "nothing to list; give a FILE, or -p PID");
	if (!format_is_tabular(options->format))
		return say_usage(options->command,
		                 "a list of functions comes as text, json or csv");
	for (size_t i = of_file; i < words->count; i++)
		if (!add_pattern(listing, words->items[i], &err))
			return say_usage(options->command, "%s", err.message);
	listing->is_running = of_processes;
	listing->wants_inlined = config->inlined;
	if (!listing->wanted.count)
		add_pattern(listing, "*", NULL);
	if (of_processes ? !read_processes(options, &listing->images, &err)
	                 : of_file && !read_file(listing, words->items[0], &err))
		return say_failure(&err);
	find_kernel_patterns(listing);
	struct output *output = output_open(options->output, options->format, &err);
	int status = output ? print_listing(options, listing, output) : say_failure(&err);

	output_close(output);
	return status;
}

static int run_list(const struct options *options)
{
	struct listing listing = {0};
	int status = list(options, &listing);

	vec_foreach (entry, &listing.entries) {
		free(entry->match.name);
		free(entry->match.note);
		free(entry->caveat);
		region_free(entry->region);
	}
	vec_free(&listing.entries);
	vec_foreach (wanted, &listing.wanted)
		pattern_free(wanted->pattern);
	vec_free(&listing.wanted);
	objects_free(&listing.images);
	return status;
}

#define AT(field) .offset = offsetof(struct list_config, field)

static const struct option_row rows[] = {
        {"words", .type = OPTION_WORDS, AT(words), .value = "FUNCTION"},
        {"inlined", .type = OPTION_FLAG, AT(inlined), .help = "list inlined copies too",
         .manual = "List the functions' [inlined copies](inlined.md#inlined-functions) too."},
};

static const struct option_table list_options = {rows, ARRAY_SIZE(rows), sizeof(struct list_config),
                                                 NULL};

const struct command list_command = {
        .name = "list",
        .usage = "[OPTIONS] (-p PID | FILE) [FUNCTION...]",
        .summary = "show what can be probed, and how",
        .details =
                "A probe is a jump where that is safe. A trap costs far more, so only a function\n"
                "that is named exactly gets one, and a glob leaves it out. This reads the code,\n"
                "and neither stops nor changes a process.\n"
                "FORMAT is text, json or csv.\n",
        .examples = "  sonde list /lib/x86_64-linux-gnu/libc.so.6 'str*'\n"
                    "  sonde list -p $(pidof redis-server) '*Command'\n"
                    "  sudo sonde list 'kernel:vfs_*'\n",
        .shared = SHARED_PROCESSES,
        .options = &list_options,
        .operands = "words",
        .run = run_list,
};
