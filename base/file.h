/* Whole files, and whole reads and writes. Failures leave errno set. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

struct buffer;

/* Appends a file to out. Fails with EFBIG as soon as it proves longer than limit. */
bool file_read(const char *path, size_t limit, struct buffer *out);
bool file_read_fd(int fd, size_t limit, struct buffer *out);

/* Writes everything, through short writes and EINTR. It waits even on a non-blocking descriptor,
 * as a launched command may leave the terminal or pipe that it shares with us. */
bool file_write_all(int fd, const void *bytes, size_t size);
