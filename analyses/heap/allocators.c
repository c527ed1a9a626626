/* The functions of the allocators that sonde knows, and what their arguments mean. */
#include <string.h>

#include "analyses/heap/private.h"
#include "base/mem.h"
#include "base/strings.h"

struct known_function {
	const char *name; /* without the allocator's prefix; NULL ends a list */
	union heap_probe probe;
};

/* The numbers are those of the arguments. */
#define ALLOCATES(size)                                                                            \
	{                                                                                          \
		.action = HEAP_ALLOCATE, .size_at = (size)                                         \
	}
#define ALLOCATES_ARRAY(count, size)                                                               \
	{                                                                                          \
		.action = HEAP_ALLOCATE, .size_at = (size), .count_at = (count), .has_count = true \
	}
#define RESIZES                                                                                    \
	{                                                                                          \
		.action = HEAP_RESIZE, .size_at = 1                                                \
	}
#define RESIZES_ARRAY                                                                              \
	{                                                                                          \
		.action = HEAP_RESIZE, .size_at = 2, .count_at = 1, .has_count = true              \
	}
#define FREES                                                                                      \
	{                                                                                          \
		.action = HEAP_FREE                                                                \
	}

static const struct known_function standard[] = {
        {"malloc", ALLOCATES(0)},
        {"calloc", ALLOCATES_ARRAY(0, 1)},
        {"realloc", RESIZES},
        {"reallocarray", RESIZES_ARRAY},
        {"reallocf", {.action = HEAP_RESIZE_OR_FREE, .size_at = 1}},
        {"posix_memalign", {.action = HEAP_ALLOCATE_INTO, .size_at = 2}},
        {"aligned_alloc", ALLOCATES(1)},
        {"memalign", ALLOCATES(1)},
        {"valloc", ALLOCATES(0)},
        {"pvalloc", ALLOCATES(0)},
        {"free", FREES},
        {"cfree", FREES},
        {"free_sized", FREES},
        {"free_aligned_sized", FREES},
        {0},
};

static const struct known_function system_calls[] = {
        {"mmap", {.action = HEAP_MMAP, .size_at = 1}},
        {"mmap64", {.action = HEAP_MMAP, .size_at = 1}},
        {"munmap", {.action = HEAP_MUNMAP, .size_at = 1}},
        {"mremap", {.action = HEAP_MREMAP, .size_at = 2}},
        {"sbrk", {.action = HEAP_SBRK}},
        {"brk", {.action = HEAP_BRK}},
        {0},
};

/* C++'s operators, after the prefixes _Znwm and _Znam, and _ZdlPv and _ZdaPv. */
static const struct known_function plain_new[] = {
        {"", ALLOCATES(0)},
        {"RKSt9nothrow_t", ALLOCATES(0)},
        {0},
};

static const struct known_function aligned_new[] = {
        {"St11align_val_t", ALLOCATES(0)},
        {"St11align_val_tRKSt9nothrow_t", ALLOCATES(0)},
        {0},
};

static const struct known_function any_delete[] = {
        {"", FREES},
        {"m", FREES},
        {"RKSt9nothrow_t", FREES},
        {"St11align_val_t", FREES},
        {"mSt11align_val_t", FREES},
        {"St11align_val_tRKSt9nothrow_t", FREES},
        {0},
};

/* The last four are in Redis's own copy. */
static const struct known_function jemalloc[] = {
        {"mallocx", ALLOCATES(0)},
        {"rallocx", RESIZES},
        {"xallocx", {.action = HEAP_RESIZE_IN_PLACE, .size_at = 1}},
        {"dallocx", FREES},
        {"sdallocx", FREES},
        {"malloc_with_usize", ALLOCATES(0)},
        {"calloc_with_usize", ALLOCATES_ARRAY(0, 1)},
        {"realloc_with_usize", RESIZES},
        {"free_with_usize", FREES},
        {0},
};

/* Its tc_new and tc_delete functions are other names for C++'s operators. */
static const struct known_function tcmalloc[] = {
        {"malloc_skip_new_handler", ALLOCATES(0)},
        {0},
};

/* Those that allocate also exist with the prefix mi_heap_, and then take a heap first. */
static const struct known_function mimalloc[] = {
        {"malloc", ALLOCATES(0)},
        {"malloc_small", ALLOCATES(0)},
        {"malloc_aligned", ALLOCATES(0)},
        {"malloc_aligned_at", ALLOCATES(0)},
        {"zalloc", ALLOCATES(0)},
        {"zalloc_small", ALLOCATES(0)},
        {"zalloc_aligned", ALLOCATES(0)},
        {"zalloc_aligned_at", ALLOCATES(0)},
        {"new", ALLOCATES(0)},
        {"new_nothrow", ALLOCATES(0)},
        {"new_aligned", ALLOCATES(0)},
        {"new_aligned_nothrow", ALLOCATES(0)},
        {"alloc_new", ALLOCATES(0)},
        {"mallocn", ALLOCATES_ARRAY(0, 1)},
        {"calloc", ALLOCATES_ARRAY(0, 1)},
        {"calloc_aligned", ALLOCATES_ARRAY(0, 1)},
        {"calloc_aligned_at", ALLOCATES_ARRAY(0, 1)},
        {"new_n", ALLOCATES_ARRAY(0, 1)},
        {"alloc_new_n", ALLOCATES_ARRAY(0, 1)},
        {"realloc", RESIZES},
        {"realloc_aligned", RESIZES},
        {"realloc_aligned_at", RESIZES},
        {"rezalloc", RESIZES},
        {"rezalloc_aligned", RESIZES},
        {"rezalloc_aligned_at", RESIZES},
        {"new_realloc", RESIZES},
        {"reallocf", {.action = HEAP_RESIZE_OR_FREE, .size_at = 1}},
        {"reallocn", RESIZES_ARRAY},
        {"recalloc", RESIZES_ARRAY},
        {"recalloc_aligned", RESIZES_ARRAY},
        {"recalloc_aligned_at", RESIZES_ARRAY},
        {"aligned_recalloc", RESIZES_ARRAY},
        {"aligned_offset_recalloc", RESIZES_ARRAY},
        {"new_reallocn", RESIZES_ARRAY},
        {"free_size", FREES},
        {"free_aligned", FREES},
        {"free_size_aligned", FREES},
        {0},
};

static uint64_t function_named(struct image *img, const char *prefix, const char *rest)
{
	char *name = mem_printf("%s%s", prefix, rest);
	uint64_t addr = image_lookup(img, name);

	free(name);
	return addr && image_is_code(img, addr) ? addr : 0;
}

static void add_all(struct image *img, const char *prefix, const struct known_function *known,
                    allocator_functions *out)
{
	for (; known->name; known++) {
		uint64_t addr = function_named(img, prefix, known->name);

		if (addr)
			vec_push(out, (struct allocator_function){
			                      mem_printf("%s%s", prefix, known->name), addr,
			                      known->probe});
	}
}

/* Among those from the index `first` on; NULL if there is none. */
static struct allocator_function *find_added(allocator_functions *functions, size_t first,
                                             const char *name)
{
	for (size_t i = first; i < functions->count; i++)
		if (strcmp(functions->items[i].name, name) == 0)
			return &functions->items[i];
	return NULL;
}

/* Accepts NULL. */
static void leave_out(allocator_functions *functions, struct allocator_function *function)
{
	if (!function)
		return;
	free(function->name);
	vec_swap_remove(functions, (size_t)(function - functions->items));
}

static bool has_allocator(struct image *img, const char *prefix)
{
	return function_named(img, prefix, "malloc") && function_named(img, prefix, "free");
}

/* jemalloc can be built with any prefix. */
static void add_jemalloc(struct image *img, allocator_functions *out)
{
	size_t count, tail = strlen("mallocx");
	const struct symbol *symbols = image_symbols(img, &count);

	for (size_t i = 0; i < count; i++) {
		size_t length = strlen(symbols[i].name);

		if (length < tail || strcmp(symbols[i].name + length - tail, "mallocx") != 0)
			continue;
		char *prefix = mem_strndup(symbols[i].name, length - tail);

		if (function_named(img, prefix, "dallocx") ||
		    function_named(img, prefix, "sdallocx")) {
			add_all(img, prefix, standard, out);
			add_all(img, prefix, jemalloc, out);
		}
		free(prefix);
	}
}

static void add_mimalloc(struct image *img, allocator_functions *out)
{
	add_all(img, "mi_", standard, out);
	add_all(img, "mi_", mimalloc, out);
	size_t first = out->count;

	add_all(img, "mi_heap_", mimalloc, out);
	leave_out(out,
	          find_added(out, first, "mi_heap_new")); /* it makes a heap, and has no size */
	for (size_t i = first; i < out->count; i++) {
		out->items[i].probe.size_at++;
		out->items[i].probe.count_at++;
		out->items[i].probe.block_at++;
	}
}

/* Where the operators only call malloc and free, those show all at half the cost. But the aligned
 * ones first round the size up. */
static void add_operators(struct image *img, bool are_own, allocator_functions *out)
{
	static const char *const news[] = {"_Znwm", "_Znam"}, *const deletes[] = {"_ZdlPv",
	                                                                          "_ZdaPv"};
	const char *name = image_name(img);

	for (size_t i = 0; i < ARRAY_SIZE(news); i++) {
		if (are_own || starts_with(name, "libstdc++") || starts_with(name, "libc++"))
			add_all(img, news[i], aligned_new, out);
		if (are_own) {
			add_all(img, news[i], plain_new, out);
			add_all(img, deletes[i], any_delete, out);
		}
	}
}

static bool is_musl(struct image *img)
{
	return image_export(img, "__dls3") || function_named(img, "", "__malloc_allzerop");
}

static bool has_glibc_malloc(struct image *img)
{
	return image_export(img, "gnu_get_libc_version") || function_named(img, "", "_int_malloc");
}

/* A C library's calloc ends by jumping to memset, whose every return would need a probe. musl's has
 * called malloc before that, which is enough. */
static void spare_memset(struct image *img, allocator_functions *functions, size_t first)
{
	struct allocator_function *function = find_added(functions, first, "calloc");

	if (function && is_musl(img))
		leave_out(functions, function);
	else if (function)
		function->probe.jumps_to_memset = has_glibc_malloc(img);
}

void allocators_find(struct image *img, bool is_program, allocator_functions *out)
{
	size_t before = out->count;

	/* An old glibc's loader has a malloc that never frees, for its own first steps. */
	if (starts_with(image_name(img), "ld-") && !is_musl(img))
		return;
	if (has_allocator(img, "") || (is_program && function_named(img, "", "malloc"))) {
		add_all(img, "", standard, out);
		add_all(img, "", system_calls, out);
	}
	bool replaces_malloc = out->count > before;

	spare_memset(img, out, before);
	add_jemalloc(img, out);
	if (has_allocator(img, "tc_")) {
		add_all(img, "tc_", standard, out);
		add_all(img, "tc_", tcmalloc, out);
	}
	/* CPython's copy is compiled in one unit with its callers, which free without a call. */
	if (has_allocator(img, "mi_") && !image_lookup(img, "_PyRuntime"))
		add_mimalloc(img, out);
	add_operators(img, replaces_malloc, out);
}

bool allocators_is_library(const char *path)
{
	const char *name = basename(path);

	return starts_with(name, "libjemalloc") || starts_with(name, "libtcmalloc") ||
	       starts_with(name, "libmimalloc");
}

bool allocators_is_wrapper(const char *name)
{
	static const char *const prefixes[] = {
	        "operator new", "__rust_alloc", "__rust_realloc", "__rdl_", "__rg_",
	        "__rustc::__r", NULL,
	};

	return starts_with_any(name, prefixes) || strcmp(name, "calloc") == 0;
}
