#include "analyses/profile/counts.h"

#include <pthread.h>
#include <seccomp.h>
#include <string.h>

#include "base/map.h"
#include "base/mem.h"
#include "base/text.h"
#include "report/kinds/profile.h"
#include "sampler/sampler.h"
#include "stacks/frame_names.h"
#include "tracer/proc/layout.h"

enum {
	BYTES_MAX = 64 << 20,
	KERNEL_DEPTH_MAX = 128,
};

/* A function that was seen on a stack. A JIT compiler may write its map late, even at exit, so its
 * code is known by address until a report names it. */
struct function {
	char *name; /* or NULL */
	pid_t pid;
	uint64_t addr;
};

struct chain {
	uint64_t count;
	bool waiting;
	long system_call;
	size_t depth;
	const struct function *functions[];
};

struct sample_counts {
	pthread_mutex_t lock;
	struct map functions, chains; /* by hash */
	struct map kernel;            /* some of the functions again, by address */
	size_t bytes;
	uint64_t total, cut_short, dropped;
};

struct sample_counts *sample_counts_create(void)
{
	struct sample_counts *counts = mem_zalloc(sizeof(*counts));

	pthread_mutex_init(&counts->lock, NULL);
	return counts;
}

void sample_counts_destroy(struct sample_counts *counts)
{
	if (!counts)
		return;
	map_foreach (entry, &counts->functions) {
		free(((struct function *)entry->value)->name);
		free(entry->value);
	}
	map_foreach (entry, &counts->chains)
		free(entry->value);
	map_free(&counts->functions);
	map_free(&counts->chains);
	map_free(&counts->kernel);
	pthread_mutex_destroy(&counts->lock);
	free(counts);
}

/* NULL once memory has run out. */
static struct function *intern(struct sample_counts *counts, uint64_t key)
{
	struct function *function = map_get(&counts->functions, key);

	if (!function && counts->bytes < BYTES_MAX) {
		function = mem_zalloc(sizeof(*function));
		map_put(&counts->functions, key, function);
		counts->bytes += 4 * sizeof(*function); /* with its name and its place in the map */
	}
	return function;
}

static const struct function *user_function(struct sample_counts *counts,
                                            const struct sample *sample, uint64_t addr)
{
	const struct layout_object *object = layout_find(sample->layout, addr);
	struct image *image = object ? object->image : NULL;
	uint64_t site = image ? addr - object->bias : addr;
	const struct code_range *range = image ? image_range_at(image, site) : NULL;
	uint64_t key[] = {image ? image_serial(image) : -(uint64_t)sample->pid,
	                  range ? range->addr : site};
	struct function *function = intern(counts, map_hash(key, sizeof(key), 0));

	if (!function || function->pid)
		return function;
	*function = (struct function){image ? frame_name_in_image(image, site) : NULL, sample->pid,
	                              addr};
	return function;
}

static const struct function *kernel_function(struct sample_counts *counts, uint64_t addr)
{
	struct function *function = map_get(&counts->kernel, addr);

	if (function)
		return function;
	char *bare = frame_name_in_kernel(addr),
	     *name = mem_printf("%s_[k]", bare ? bare : "[kernel]");

	function = intern(counts, map_hash(name, strlen(name), 0));
	if (function)
		map_put(&counts->kernel, addr, function);
	if (function && !function->name)
		function->name = name;
	else
		free(name);
	free(bare);
	return function;
}

static struct chain *find_chain(struct sample_counts *counts, const struct sample *sample)
{
	const struct function *functions[KERNEL_DEPTH_MAX + UNWIND_DEPTH_MAX];
	size_t depth = 0;

	for (size_t i = 0; i < sample->kernel_depth && i < KERNEL_DEPTH_MAX; i++)
		functions[depth++] = kernel_function(counts, sample->kernel[i] - (i > 0));
	for (size_t i = 0; i < sample->depth; i++)
		functions[depth++] =
		        user_function(counts, sample, unwind_frame_site(&sample->frames[i]));
	size_t size = depth * sizeof(functions[0]);
	uint64_t key = map_hash(functions, size,
	                        (uint64_t)(2 * sample->system_call + sample->waiting) << 32);
	struct chain *chain = map_get(&counts->chains, key);

	if (chain || counts->bytes >= BYTES_MAX)
		return chain;
	chain = mem_zalloc(sizeof(*chain) + size);
	*chain = (struct chain){0, sample->waiting, sample->system_call, depth};
	memcpy(chain->functions, functions, size);
	map_put(&counts->chains, key, chain);
	counts->bytes += 2 * sizeof(*chain) + size;
	return chain;
}

void sample_counts_add(void *context, const struct sample *sample)
{
	struct sample_counts *counts = context;

	pthread_mutex_lock(&counts->lock);
	struct chain *chain = find_chain(counts, sample);

	*(chain ? &chain->count : &counts->dropped) += sample->count;
	counts->total += sample->count;
	counts->cut_short += sample->is_cut_short ? sample->count : 0;
	pthread_mutex_unlock(&counts->lock);
}

static char *system_call_name(long number)
{
	if (number == SAMPLE_NO_SYSTEM_CALL)
		return NULL;
	char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, (int)number);

	return name ? name : mem_printf("syscall_%ld", number);
}

static struct report_sample name_chain(const struct chain *chain)
{
	struct report_sample sample = {.count = chain->count,
	                               .waiting = chain->waiting,
	                               .syscall = system_call_name(chain->system_call)};

	for (size_t i = 0; i < chain->depth; i++) {
		const struct function *function = chain->functions[i];
		char *name = function->name ? mem_strdup(function->name)
		                            : frame_name_in_perf_map(function->pid, function->addr);

		vec_push(&sample.stack,
		         (struct report_frame){name ? name : mem_strdup("[unknown]"), NULL});
	}
	return sample;
}

static uint64_t hash_names(const struct chain *chain, const report_stack *stack)
{
	uint64_t hash = (uint64_t)(2 * chain->system_call + chain->waiting) << 32;

	vec_foreach (frame, stack)
		hash = map_hash(frame->name, strlen(frame->name) + 1, hash);
	return hash;
}

void sample_counts_report(struct sample_counts *counts, struct report *report)
{
	struct map places = {0}; /* one more than the index of a sample, by its names */

	pthread_mutex_lock(&counts->lock);
	map_foreach (entry, &counts->chains) {
		struct report_sample sample = name_chain(entry->value);
		uint64_t key = hash_names(entry->value, &sample.stack);
		size_t place = (uintptr_t)map_get(&places, key);

		if (place) {
			report_profile(report)->samples.items[place - 1].count += sample.count;
			report_stack_free(&sample.stack);
			free(sample.syscall);
		} else {
			vec_push(&report_profile(report)->samples, sample);
			map_put(&places, key,
			        (void *)(uintptr_t)report_profile(report)->samples.count);
		}
	}
	report_add_loss(report, "samples with new stacks after memory for them ran out",
	                counts->dropped);
	if (counts->cut_short * 100 > counts->total)
		report_add_string(
		        &report->notes,
		        "%s of the stacks were too deep to copy, and lack their outer frames.",
		        text_percent(100.0 * (double)counts->cut_short / (double)counts->total)
		                .text);
	pthread_mutex_unlock(&counts->lock);
	map_free(&places);
}
