/* The command `sonde heap`, and its options. */
#include "base/command.h"

#include <ctype.h>
#include <string.h>

#include "analyses/heap/private.h"
#include "base/error.h"
#include "base/mem.h"
#include "base/text.h"
#include "stacks/runtimes.h"
#include "symbols/lookup/pattern.h"

enum {
	DEFAULT_SAMPLE_BYTES = 512 << 10
};

static bool parse_sample(const char *text, void *field, struct error *err)
{
	uint64_t bytes;

	*(const char **)field = text;
	if (!text_parse_size(text, &bytes))
		return error_set(err, "'%s' is not a size; write it like 4096, 64K or 1M", text);
	return bytes <= HEAP_SAMPLE_BYTES_MAX || error_set(err, "the most is 1G");
}

uint64_t heap_sample_bytes(const struct heap_config *config)
{
	uint64_t bytes;

	return config->sample && text_parse_size(config->sample, &bytes) ? bytes
	                                                                 : DEFAULT_SAMPLE_BYTES;
}

struct pool_function heap_parse_pool_function(const char *text, enum heap_action action,
                                              struct error *err)
{
	struct pool_function function = {.probe = {.action = action, .is_pooled = true}};
	const char *at = strrchr(text, '@');
	bool has_number = at && isdigit((unsigned char)at[1]);
	unsigned argument = has_number ? (unsigned)(at[1] - '1') : 0;

	if (has_number && (at[2] || argument >= REGISTER_ARGUMENTS)) {
		error_set(err, "in '%s', the argument after the @ must be from 1 to %d", text,
		          REGISTER_ARGUMENTS);
		return function;
	}
	char *name = mem_strndup(text, has_number ? (size_t)(at - text) : strlen(text));

	function.probe.size_at = function.probe.block_at = argument;
	function.pattern = pattern_parse(name, err);
	free(name);
	return function;
}

static bool check_functions(const word_vec *words, struct error *err)
{
	vec_foreach (text, words) {
		struct pattern *pattern = heap_parse_pool_function(*text, HEAP_FREE, err).pattern;

		if (!pattern)
			return false;
		pattern_free(pattern);
	}
	return true;
}

static bool check(const void *config, struct error *err)
{
	const struct heap_config *heap = config;

	if (!heap->alloc.count != !heap->free.count)
		return error_set(err, "--alloc and --free go together: add --%s FUNCTION",
		                 heap->alloc.count ? "free" : "alloc");
	vec_foreach (allocates, &heap->alloc)
		vec_foreach (frees, &heap->free)
			if (strcmp(*allocates, *frees) == 0)
				return error_set(err,
				                 "'%s' cannot both allocate and free; name the "
				                 "function that does each",
				                 *allocates);
	return check_functions(&heap->alloc, err) && check_functions(&heap->free, err);
}

#define AT(field) .offset = offsetof(struct heap_config, field)

static const struct option_row rows[] = {
        {"kernel", .type = OPTION_FLAG, AT(kernel),
         .help = "the kernel's memory, not the program's; needs root",
         .manual = "Show [the kernel's](heap.md#the-kernels-memory) objects and pages, and not the "
                   "program's heap. `--system` implies it."},
        {"sample", .type = OPTION_WORD, AT(sample), .value = "BYTES", .parse = parse_sample,
         .help = "record one allocation in about so many bytes;\n"
                 "512K by default, and 0 records all",
         .manual = "The mean distance between [recorded allocations](heap.md#sampling), up to 1G. "
                   "The default is 512K. With 0, all are recorded and the figures are exact."},
        {"alloc", .type = OPTION_WORDS, AT(alloc), .value = "FUNCTION",
         .help = "takes a size and returns a block",
         .manual = "Add a program's [own allocator](heap.md#a-programs-own-allocator): FUNCTION "
                   "takes a size and returns a block. `FUNCTION@2` has the size as its second "
                   "argument."},
        {"free", .type = OPTION_WORDS, AT(free), .value = "FUNCTION",
         .help = "takes such a block back",
         .manual = "With `--alloc`, the function that takes the block back. `FUNCTION@2` has the "
                   "block as its second argument."},
        RUNTIMES_NATIVE_OPTION(offsetof(struct heap_config, native)),
};

static const struct option_table options = {rows, ARRAY_SIZE(rows), sizeof(struct heap_config),
                                            check};

const struct command heap_command = {
        .name = "heap",
        .usage = "[OPTIONS] TARGET",
        .summary = "show who allocates, and what is never freed",
        .details = "Covers glibc, musl, jemalloc, tcmalloc and mimalloc, and anonymous mappings.\n"
                   "Reports when the target exits, after -d, or on Ctrl-C.\n",
        .examples = "  sonde heap -p $(pidof redis-server) -d 60\n"
                    "  sonde heap --sample 0 -- ./leaky\n"
                    "  sonde heap --alloc pool_get@2 --free pool_put@2 -- ./server\n"
                    "  sudo sonde heap --kernel --system -d 10\n",
        .shared = "system " SHARED_TRACE SHARED_PROBES SHARED_STACKS,
        .options = &options,
        .needs_target = true,
        .launches = true,
};
