/* A library is a set of BPF maps, and of routines that use them. Its first routines are compiled
 * from a NAME.bpf.c when sonde is built, and fitted to the running kernel's types when it is
 * loaded. More can be assembled at run time. A program is one routine with all that it refers to.
 *
 * Everything in the kernel is held by a descriptor, so it goes when the process does. */
#pragma once
#include <bpf/libbpf.h>

#include "base/embed.h"
#include "kernel/assembly.h"

struct error;
struct kernel;
struct kernel_library;

struct kernel_object {
	const char *start, *end;
};

/* In NAME.c, defines `symbol` as what the Makefile has compiled from NAME.bpf.c. */
#define KERNEL_OBJECT(symbol)                                                                      \
	EMBED_BYTES(symbol##_start, symbol##_end, BPF_OBJECT);                                     \
	static const struct kernel_object symbol = {symbol##_start, symbol##_end}

/* Nothing is made in the kernel yet, so maps can still be sized. */
struct kernel_library *kernel_library_open(struct kernel *kernel, struct kernel_object object,
                                           struct error *err);
void kernel_library_free(struct kernel_library *library); /* accepts NULL */

struct kernel *kernel_library_kernel(const struct kernel_library *library);

/* The map of that name, or NULL. The second is for a library that has been loaded. */
struct bpf_map *kernel_library_map(const struct kernel_library *library, const char *name);
int kernel_library_map_fd(const struct kernel_library *library, const char *name);

/* Maps an array of a loaded library for reading and writing, until munmap. NULL on failure. */
void *kernel_library_share(const struct kernel_library *library, const char *name, size_t size,
                           struct error *err);

/* Sets the variable that was declared with KERNEL_SETTINGS(type, name), if a routine uses it. The
 * verifier takes it for a constant, and leaves out the code that it turns off. */
void kernel_library_set(struct kernel_library *library, const char *name, const void *value,
                        size_t size);

/* Makes the maps, and fits the routines to this kernel. */
bool kernel_library_load(struct kernel_library *library, struct error *err);

/* For an array map with one value: wherever a compiled routine names the map, it gets the address
 * of that value in its place. The library must have been loaded. */
void kernel_library_use_value(struct kernel_library *library, const char *name);

/* Adds a routine, or replaces the one of that name for later programs. It has the prototype of the
 * routine `like`, and is verified by itself if that one is not static. Takes over the code, which
 * must have been finished. */
void kernel_library_define(struct kernel_library *library, const char *name, const char *like,
                           struct assembly *code);

/* What a program is for. The last two are for a program on a function's own trampoline. */
struct kernel_program_kind {
	enum bpf_prog_type type;
	enum bpf_attach_type attach_type;
	uint32_t function_id;
	int module_btf_fd;
};

/* Has the kernel verify the program that starts with `start`, which has been finished. Returns its
 * descriptor, or a negated errno value. With SONDE_BPF_LOG set, the end of the verifier's log
 * goes to standard error on failure. */
int kernel_library_link(const struct kernel_library *library, const struct assembly *start,
                        const struct kernel_program_kind *kind);
