#include "stacks/perf_map_index.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"

#define UNREAD_MAX (UINT64_C(2) << 30) /* of a larger file, only the end is read */
#define LARGE_BLOCK UINT64_MAX         /* has the lines that cover too many blocks */

enum {
	CHUNK_SIZE = 64 << 10,
	NAME_LENGTH_MAX = 4096,
	BLOCK_BITS = 14,
	BLOCKS_MAX = 64,
	LINKS_MAX = 8 << 20,
};

static void forget_lines(struct perf_map_index *index)
{
	map_free(&index->newest);
	vec_free(&index->links);
}

void perf_map_index_free(struct perf_map_index *index)
{
	forget_lines(index);
	*index = (struct perf_map_index){0};
}

static void add_to_block(struct perf_map_index *index, uint64_t block, struct perf_map_link link)
{
	link.older = (uint32_t)(uintptr_t)map_get(&index->newest, block);
	vec_push(&index->links, link);
	map_put(&index->newest, block, (void *)index->links.count);
}

static bool parse_number(char **text, uint64_t *number)
{
	*text += strspn(*text, " \t");
	if (!isxdigit((uint8_t)(*text)[0]))
		return false;
	*number = strtoull(*text, text, 16);
	return isblank((uint8_t)(*text)[0]);
}

/* The line is at that offset of the file, and has a NUL at `end`. */
static void add_line(struct perf_map_index *index, char *line, const char *end, uint64_t offset)
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";
	struct perf_map_link link = {0};
	char *at = line;

	while (at < end && !*at) /* a file that was emptied under its writer starts with a hole */
		at++;
	if (starts_with(at, byte_order_mark))
		at += strlen(byte_order_mark);
	if (!parse_number(&at, &link.start) || !parse_number(&at, &link.size) ||
	    link.start + link.size <= link.start)
		return;
	at += strspn(at, " \t");
	link.name_offset = offset + (size_t)(at - line);
	link.name_length = (uint32_t)strnlen(at, NAME_LENGTH_MAX);
	while (link.name_length && isspace((uint8_t)at[link.name_length - 1]))
		link.name_length--;
	if (!link.name_length)
		return;
	uint64_t first = link.start >> BLOCK_BITS,
	         last = (link.start + link.size - 1) >> BLOCK_BITS;

	if (index->links.count + BLOCKS_MAX > LINKS_MAX)
		forget_lines(index);
	if (last - first >= BLOCKS_MAX)
		add_to_block(index, LARGE_BLOCK, link);
	else
		for (uint64_t block = first; block <= last; block++)
			add_to_block(index, block, link);
}

/* Returns how many bytes it has taken. */
static size_t add_lines(struct perf_map_index *index, char *chunk, size_t size)
{
	char *line = chunk;

	for (char *end; (end = memchr(line, '\n', size - (size_t)(line - chunk))); line = end + 1) {
		*end = '\0';
		if (!index->is_in_long_line)
			add_line(index, line, end, index->read_size + (size_t)(line - chunk));
		index->is_in_long_line = false;
	}
	if (line > chunk || size < CHUNK_SIZE)
		return (size_t)(line - chunk);
	size_t hole = 0;

	while (hole < size && !chunk[hole])
		hole++;
	if (hole)
		return hole;
	chunk[size] = '\0';
	if (!index->is_in_long_line)
		add_line(index, chunk, chunk + size, index->read_size);
	index->is_in_long_line = true;
	return size;
}

void perf_map_index_extend(struct perf_map_index *index, int fd, uint64_t size)
{
	if (size <= index->read_size)
		return;
	if (size - index->read_size > UNREAD_MAX) {
		index->read_size = size - UNREAD_MAX;
		index->is_in_long_line = true;
	}
	char *chunk = mem_resize(NULL, CHUNK_SIZE + 1, 1);

	for (size_t taken = 1; taken && index->read_size < size; index->read_size += taken) {
		ssize_t got =
		        pread(fd, chunk, MIN_OF(size - index->read_size, (uint64_t)CHUNK_SIZE),
		              (off_t)index->read_size);

		taken = got > 0 ? add_lines(index, chunk, (size_t)got) : 0;
	}
	free(chunk);
}

/* Narrows down the lines for addr that are nearest to `size`, on each side. */
static void search_block(const struct perf_map_index *index, uint64_t block, uint64_t addr,
                         uint64_t size, const struct perf_map_link *nearest[2])
{
	for (uint32_t number = (uint32_t)(uintptr_t)map_get(&index->newest, block); number;) {
		const struct perf_map_link *link = &index->links.items[number - 1];
		bool is_later = link->name_offset + link->name_length >= size;

		number = link->older;
		if (addr - link->start >= link->size)
			continue;
		if (!nearest[is_later] || (link < nearest[is_later]) == is_later)
			nearest[is_later] = link;
		if (!is_later)
			return;
	}
}

char *perf_map_index_name(const struct perf_map_index *index, int fd, uint64_t addr, uint64_t size)
{
	const struct perf_map_link *nearest[2] = {NULL, NULL};
	char name[NAME_LENGTH_MAX];

	search_block(index, addr >> BLOCK_BITS, addr, size, nearest);
	search_block(index, LARGE_BLOCK, addr, size, nearest);
	const struct perf_map_link *link = nearest[0] ?: nearest[1];

	if (!link ||
	    pread(fd, name, link->name_length, (off_t)link->name_offset) != link->name_length)
		return NULL;
	return mem_strndup(name, link->name_length);
}
