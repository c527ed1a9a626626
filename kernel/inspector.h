/* Reads what no system call gives, by running a BPF routine on request. One thread makes these
 * calls. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct error;
struct kernel;
struct kernel_inspector;

struct kernel_inspector *kernel_inspector_open(struct kernel *kernel, struct error *err);
void kernel_inspector_close(struct kernel_inspector *inspector); /* accepts NULL */

/* Copies the kernel's memory. False if some of it cannot be read. */
bool kernel_inspector_read(struct kernel_inspector *inspector, uint64_t address, void *out,
                           size_t size);

/* How many firings the kprobe behind a link of this process has missed, its returns included. */
uint64_t kernel_inspector_missed(struct kernel_inspector *inspector, int link_fd);
