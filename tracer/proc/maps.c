#include "tracer/proc/maps.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"
#include "tracer/proc/files.h"

/* Reads a number and the one character that ends it. */
static uint64_t next_number(char **at, int base)
{
	uint64_t value = strtoull(*at, at, base);

	*at += **at != 0;
	return value;
}

static void parse_path(char *path, struct mapping *mapping)
{
	static const char deleted[] = " (deleted)";
	size_t length = strlen(path), suffix = strlen(deleted);

	mapping->deleted = length > suffix && !strcmp(path + length - suffix, deleted);
	if (mapping->deleted)
		path[length - suffix] = 0;
	/* The kernel escapes a newline, and nothing else. */
	for (char *escape = path; (escape = strstr(escape, "\\012"));) {
		*escape++ = '\n';
		memmove(escape, escape + 3, strlen(escape + 3) + 1);
	}
	mapping->path = path;
}

/* start-end rwxp offset major:minor inode path */
static bool parse_line(char *at, struct mapping *mapping)
{
	mapping->start = next_number(&at, 16);
	mapping->end = next_number(&at, 16);
	if (strnlen(at, 5) < 5 || mapping->end <= mapping->start)
		return false;
	mapping->readable = at[0] == 'r';
	mapping->writable = at[1] == 'w';
	mapping->executable = at[2] == 'x';
	mapping->shared = at[3] == 's';
	at += 5;
	mapping->offset = next_number(&at, 16);
	unsigned major = (unsigned)next_number(&at, 16);

	mapping->device = makedev(major, (unsigned)next_number(&at, 16));
	mapping->inode = next_number(&at, 10);
	parse_path(at + strspn(at, " "), mapping);
	return true;
}

/* In smaps, lines that start with a capital follow each mapping. */
void maps_parse(char *text, struct maps *maps)
{
	static const char flags[] = "VmFlags:";
	struct mapping mapping = {0};

	maps_free(maps);
	maps->text = text;
	for (char *line; (line = strsep(&text, "\n"));)
		if (maps->list.count && starts_with(line, flags))
			vec_last(&maps->list)->is_unforked = strstr(line, " dc");
		else if (!isupper((unsigned char)*line) && parse_line(line, &mapping))
			vec_push(&maps->list, mapping);
}

static bool read_file(pid_t tid, const char *name, struct maps *maps, struct error *err)
{
	struct buffer text = {0};

	if (!proc_read_all(proc_path(tid, name), &text)) {
		error_set_errno(err, errno, "cannot read the mappings of process %d", tid);
		buffer_free(&text);
		return false;
	}
	maps_parse(buffer_take(&text), maps);
	return true;
}

bool maps_read(pid_t tid, struct maps *maps, struct error *err)
{
	return read_file(tid, "maps", maps, err);
}

bool maps_read_with_advice(pid_t tid, struct maps *maps)
{
	return read_file(tid, "smaps", maps, NULL);
}

const struct mapping *maps_find(const struct maps *maps, uint64_t addr)
{
	const struct mapping *mapping = vec_floor(&maps->list, start, addr);

	return mapping && addr < mapping->end ? mapping : NULL;
}

void maps_free(struct maps *maps)
{
	vec_free(&maps->list);
	free(maps->text);
	maps->text = NULL;
}
