/* A traced process's memory. It is tied to one program: after an exec, every access fails. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

struct memory {
	int fd;
};

bool memory_open(struct memory *memory, pid_t tid); /* leaves errno set on failure */
void memory_close(struct memory *memory);

/* These ignore page protections, so they can patch code. */
bool memory_read(const struct memory *memory, uint64_t addr, void *out, size_t size);
bool memory_write(const struct memory *memory, uint64_t addr, const void *bytes, size_t size);

/* These obey page protections, as thread tid must. The first returns how many bytes it read. */
size_t memory_read_as(const struct memory *memory, pid_t tid, uint64_t addr, void *out,
                      size_t size);
bool memory_write_as(const struct memory *memory, pid_t tid, uint64_t addr, const void *bytes,
                     size_t size);

/* The same two, for a caller that has no memory open. Any thread may use them. */
size_t memory_peek(pid_t tid, uint64_t addr, void *out, size_t size);
bool memory_poke(pid_t tid, uint64_t addr, const void *bytes, size_t size);

/* Reads several pieces with one system call, into `out` end to end. False if that call fails or is
 * not allowed, where memory_peek may still succeed. */
bool memory_peek_pieces(pid_t tid, const struct iovec *pieces, size_t count, struct iovec out);
