/* The names of the kernel's functions, from /proc/kallsyms. */
#include "stacks/frame_names.h"

#include <pthread.h>
#include <string.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/vec.h"

enum {
	LIST_SIZE_MAX = 256 << 20
};

struct listed {
	uint64_t start;
	const char *name; /* in the text, so that a later line has a higher address */
};

static struct buffer text;
static VEC(struct listed) functions; /* sorted */

static int compare_listed(const void *left, const void *right)
{
	const struct listed *a = left, *b = right;

	return a->start != b->start ? COMPARE(a->start, b->start) : COMPARE(a->name, b->name);
}

/* START TYPE NAME [MODULE] */
static void add_line(char *line)
{
	uint64_t start = strtoull(line, &line, 16);

	if (!start || strnlen(line, 4) < 4 || !strchr("tTwW", line[1]))
		return;
	line[strcspn(line, "\t")] = 0;
	vec_push(&functions, (struct listed){start, line + 3});
}

static void read_list(void)
{
	file_read("/proc/kallsyms", LIST_SIZE_MAX, &text);
	for (char *line = text.data, *end; line && (end = strchr(line, '\n')); line = end + 1) {
		*end = 0;
		add_line(line);
	}
	vec_sort(&functions, compare_listed);
}

static const struct listed *function_at(uint64_t addr)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_list);
	return vec_floor(&functions, start, addr);
}

char *frame_name_in_kernel(uint64_t addr)
{
	const struct listed *function = function_at(addr);

	return function ? mem_strdup(function->name) : NULL;
}

uint64_t frame_function_in_kernel(uint64_t addr)
{
	const struct listed *function = function_at(addr);

	return function ? function->start : 0;
}
