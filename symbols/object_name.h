/* What to call a loaded file. People know a program by the link that they started it through:
 * redis-server, although the file is redis-check-rdb. Any thread may call these. */
#pragma once
#include <stdbool.h>

/* Notes that a process has started the program at path under that name. */
void object_name_add(const char *path, const char *name);

/* The name that it was started as. If it was started under none, or under several as busybox is,
 * that is the last part of path. The result lasts as long as path. */
const char *object_name(const char *path);

/* Whether `matches` holds for the last part of path, or for a name that it was started as. */
bool object_name_matches(const char *path, bool (*matches)(const char *wanted, const char *name),
                         const char *wanted);
