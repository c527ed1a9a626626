#include "report/source_file.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/fields.h"

enum {
	FILE_BYTES_MOST = 32 << 20,
	LINE_BYTES_MOST = 400,
	CONTEXT_LINES = 5,
	TAB_COLUMNS = 4,
};

#define RECORD struct report_source_line
static const struct field line_fields[] = {
        FIELD(line, COUNT, REQUIRED, .key = KEY_NAME),
        FIELD(text, STRING, REQUIRED),
};
static const struct schema line_schema = SCHEMA(line_fields);
#undef RECORD

#define RECORD struct report_source
static const struct field source_fields[] = {
        FIELD(file, STRING, REQUIRED, .key = KEY_NAME),
        FIELD(built_unix_ns, COUNT),
        FIELD(lines, LIST, SUM, .items = &line_schema),
        FIELD(problem, STRING),
};
const struct schema report_source_schema = SCHEMA(source_fields);

int source_file_find(const char *path)
{
	return open(path, O_PATH | O_CLOEXEC);
}

/* A page gets passed around, so a target must not be able to have a secret put into it. */
static bool may_be_shown(const char *path, const struct stat *facts)
{
	static const char endings[] =
	        " c h cc cpp cxx c++ hh hpp hxx tcc inc inl ipp s rs go f f90 "
	        "f95 f03 f08 d zig swift cu y l py pyx java kt js mjs cjs ts ";
	const char *dot = strrchr(basename(path), '.');
	char *word = mem_printf(" %s ", dot ? dot + 1 : "");
	bool is_source = strcasestr(endings, word) != NULL;

	free(word);
	return is_source || (facts->st_mode & S_IROTH);
}

/* Returns the problem, or NULL. Only a regular file is opened, since a FIFO or a device could hang
 * sonde. */
static const char *load(int found, struct stat *facts, struct buffer *bytes)
{
	if (found < 0 || fstat(found, facts))
		return "was not found";
	if (!S_ISREG(facts->st_mode))
		return "is not a regular file";
	if (facts->st_size > FILE_BYTES_MOST)
		return "is too large to show";
	char *link = mem_printf("/proc/self/fd/%d", found);
	char real[PATH_MAX] = ""; /* with symbolic links followed */
	const char *problem = NULL;

	if (readlink(link, real, sizeof(real) - 1) < 0 || !may_be_shown(real, facts))
		problem = "is private, and is not named like source code";
	else if (facts->st_size && !file_read(link, FILE_BYTES_MOST, bytes))
		problem = "cannot be read";
	free(link);
	return problem;
}

static char *clean_line(const char *start, size_t size)
{
	struct buffer text = {0};
	size_t i = 0;

	size -= size && start[size - 1] == '\r';
	/* A long line is cut where a character ends, if it is UTF-8. */
	for (; i < size &&
	       (i < LINE_BYTES_MOST || (i < LINE_BYTES_MOST + 3 && (start[i] & 0xc0) == 0x80));
	     i++) {
		if (start[i] == '\t')
			buffer_printf(&text, "%*s", TAB_COLUMNS - (int)(text.size % TAB_COLUMNS),
			              "");
		else
			buffer_add(&text, &start[i], 1);
	}
	buffer_printf(&text, "%s", i < size ? "..." : "");
	return buffer_take(&text);
}

/* Returns whether the text has all the wanted lines. */
static bool take_lines(struct report_source *source, const char *text, size_t size,
                       const address_vec *wanted)
{
	const char *end = text + size;
	uint64_t line = 1;

	for (size_t next = 0; text < end; line++) {
		const char *stop = memchr(text, '\n', (size_t)(end - text)) ?: end;

		while (next < wanted->count && wanted->items[next] + CONTEXT_LINES < line)
			next++;
		if (next == wanted->count)
			return true;
		if (line + CONTEXT_LINES >= wanted->items[next])
			vec_push(&source->lines,
			         (struct report_source_line){
			                 line, clean_line(text, (size_t)(stop - text))});
		text = stop + (stop < end);
	}
	return !wanted->count || *vec_last(wanted) < line;
}

static const char *excerpt(struct report_source *source, const struct buffer *bytes,
                           const address_vec *wanted)
{
	const char *text = buffer_text(bytes), *problem = NULL;
	size_t size = bytes->size;
	char *converted;

	if (!text_decode(&text, &size, &converted) || memchr(text, 0, size))
		problem = "is not text";
	else if (!take_lines(source, text, size, wanted))
		problem = "is shorter than the one that the program was made from";
	free(converted);
	return problem;
}

void source_file_read(struct report_source *source, int found, const address_vec *wanted,
                      uint64_t traced_unix_ns)
{
	struct buffer bytes = {0};
	struct stat facts = {0};
	const char *problem = load(found, &facts, &bytes) ?: excerpt(source, &bytes, wanted);
	uint64_t changed_ns =
	        (uint64_t)facts.st_mtim.tv_sec * NS_PER_S + (uint64_t)facts.st_mtim.tv_nsec;
	uint64_t since_ns = source->built_unix_ns ?: traced_unix_ns;

	if (!problem && since_ns && changed_ns > since_ns)
		problem = "is newer than the program, so its lines may have moved";
	/* If a container's file had a problem, that says more than that there is none outside. */
	if (found >= 0 || !source->problem) {
		free(source->problem);
		source->problem = problem ? mem_strdup(problem) : NULL;
	}
	buffer_free(&bytes);
	if (found >= 0)
		close(found);
}
