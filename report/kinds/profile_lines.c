#include "report/kinds/profile_lines.h"

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "report/line_names.h"
#include "report/source_file.h"

enum {
	FILES_READ_MOST = 200
};

struct line_tally {
	struct line_share share;
	const struct report_sample *last; /* so that recursion counts once */
};

static bool has_line(const struct report_frame *frame)
{
	return frame->file && frame->line;
}

static void count_frame(struct dict *tallies, const struct report_sample *sample,
                        const struct report_frame *frame)
{
	struct dict_entry *entry = dict_add(tallies, dict_text(frame->file, frame->line));
	struct line_tally *tally = entry->value;

	if (!tally) {
		tally = entry->value = mem_zalloc(sizeof(*tally));
		tally->share = (struct line_share){frame->file, frame->name, frame->line, 0};
	}
	/* A template's instances, or a function and its lambda, have a line in common. */
	if (frame->name != tally->share.function && strcmp(frame->name, tally->share.function) < 0)
		tally->share.function = frame->name;
	if (tally->last != sample)
		tally->share.total = count_add(tally->share.total, sample->count);
	tally->last = sample;
}

static struct dict tally_lines(const report_samples *samples)
{
	struct dict tallies = {0};

	vec_foreach (sample, samples)
		vec_foreach (frame, &sample->stack)
			if (has_line(frame))
				count_frame(&tallies, sample, frame);
	return tallies;
}

static int compare_places(const void *left, const void *right)
{
	const struct line_share *a = left, *b = right;

	return strcmp(a->file, b->file) ?: COMPARE(a->line, b->line);
}

line_shares shares_by_line(const report_samples *samples)
{
	struct dict tallies = tally_lines(samples);
	line_shares shares = {0};

	vec_foreach (entry, &tallies.entries)
		vec_push(&shares, ((struct line_tally *)(*entry)->value)->share);
	dict_free_with_values(&tallies);
	vec_sort(&shares, compare_places);
	return shares;
}

void profile_name_lines(struct report *report)
{
	struct report_profile *profile = report_profile(report);
	report_stack_list stacks = {0};

	vec_foreach (sample, &profile->samples)
		vec_push(&stacks, &sample->stack);
	line_names_give(&stacks);
	vec_free(&stacks);
	profile->is_by_lines = true;
}

/* ---- Their text ---- */

struct report_source *profile_find_source(const struct report_profile *profile, const char *file)
{
	vec_foreach (source, &profile->sources)
		if (!strcmp(source->file, file))
			return source;
	return NULL;
}

/* The run of shares that one file has. */
struct file_shares {
	const struct line_share *first;
	size_t count;
	uint64_t weight;
};

static int heaviest_first(const void *left, const void *right)
{
	const struct file_shares *a = left, *b = right;

	return COMPARE(b->weight, a->weight) ?: COMPARE(a->first, b->first);
}

/* A class names its file without a folder. That follows from the package, in the name of a method
 * such as "com.shop.Cart.add". */
static int find_by_package(const char *file, const char *method)
{
	static const char *const roots[] = {"", "src/", "src/main/java/", "src/main/kotlin/"};
	int found = -1;

	if (strchr(file, '/') || !(ends_with(file, ".java") || ends_with(file, ".kt")))
		return -1;

	char *folder = mem_strdup(method);

	*(strrchr(folder, '.') ?: folder) = '\0';
	*(strrchr(folder, '.') ?: folder) = '\0';
	for (char *dot = folder; (dot = strchr(dot, '.'));)
		*dot = '/';
	for (size_t i = 0; i < ARRAY_SIZE(roots) && found < 0; i++) {
		char *path = mem_printf("./%s%s/%s", roots[i], folder, file);

		found = source_file_find(path);
		free(path);
	}
	free(folder);
	return found;
}

static void read_source(struct report *report, const struct file_shares *shares,
                        source_finder *find, void *context)
{
	struct report_profile *profile = report_profile(report);
	const char *file = shares->first->file;
	struct report_source *source = profile_find_source(profile, file);
	address_vec lines = {0};

	if (!source) {
		vec_push(&profile->sources, (struct report_source){.file = mem_strdup(file)});
		source = vec_last(&profile->sources);
	}
	if (source->lines.count)
		return;
	for (size_t i = 0; i < shares->count; i++)
		vec_push(&lines, shares->first[i].line);

	int found = find ? find(context, file) : source_file_find(file);

	if (found < 0 && !find)
		found = find_by_package(file, shares->first->function);
	source_file_read(source, found, &lines, report->run.start_unix_ns);
	vec_free(&lines);
}

void profile_read_sources(struct report *report, source_finder *find, void *context)
{
	const struct report_profile *profile = report_profile(report);
	line_shares shares =
	        shares_by_line(profile->own_lines.count ? &profile->own_lines : &profile->samples);
	VEC(struct file_shares) files = {0};

	vec_foreach (share, &shares) {
		if (!files.count || strcmp(vec_last(&files)->first->file, share->file) != 0)
			vec_push(&files, (struct file_shares){.first = share});
		vec_last(&files)->count++;
		vec_last(&files)->weight = count_add(vec_last(&files)->weight, share->total);
	}
	vec_sort(&files, heaviest_first);
	for (size_t i = 0; i < MIN_OF(files.count, (size_t)FILES_READ_MOST); i++)
		read_source(report, &files.items[i], find, context);
	vec_free(&files);
	vec_free(&shares);
}
