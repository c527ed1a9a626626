/* The life of the analysis of the kernel's memory. */
#include "analyses/heap/kernel/private.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "kernel/kernel.h"
#include "stacks/kernel_names.h"
#include "symbols/btf/catalog.h"

enum {
	BUCKETS_LEAST = 1 << 12,
	BUCKETS_MOST = 1 << 17,
	BLOCKS_PER_BUCKET = 4, /* when all memory is live; then hardly any bucket is full */
	SMALL_BLOCK_BYTES = 1024,
	CALLBACK_PATIENCE_US = 20000,
};

KERNEL_OBJECT(heap_object);

uint64_t kernel_heap_now_ns(const struct kernel_heap *heap)
{
	return heap->stop_ns ?: kernel_now_ns() - heap->start_ns;
}

struct report_heap_point kernel_heap_point(const struct kernel_heap *heap)
{
	int64_t held_bytes = LOAD(heap->tables->held_bytes);

	return (struct report_heap_point){.at_ns = kernel_heap_now_ns(heap),
	                                  .live_bytes = (uint64_t)MAX_OF(held_bytes, 0)};
}

static struct machine_memory read_machine_memory(void)
{
	struct buffer file = {0};

	file_read("/proc/meminfo", 1 << 16, &file);
	const char *text = buffer_text(&file);
	struct machine_memory memory = {
	        1024 * (int64_t)(proc_number(text, "MemTotal") - proc_number(text, "MemFree")),
	        1024 * (int64_t)proc_number(text, "Slab")};

	buffer_free(&file);
	return memory;
}

/* ---- Starting ---- */

static struct kernel_heap_settings choose_settings(uint64_t sample_bytes)
{
	struct kernel_heap_settings settings = {.sample_bytes = sample_bytes,
	                                        .page_size = page_size(),
	                                        .bucket_count = BUCKETS_LEAST};
	uint64_t blocks = (uint64_t)sysconf(_SC_PHYS_PAGES) * page_size() /
	                  MAX_OF(sample_bytes, (uint64_t)SMALL_BLOCK_BYTES);
	size_t count;
	const struct kernel_symbol *symbols = kernel_symbols(&count);

	while (settings.bucket_count < BUCKETS_MOST &&
	       settings.bucket_count * BLOCKS_PER_BUCKET < blocks)
		settings.bucket_count *= 2;
	for (size_t i = 0; i < count && !settings.slab_start; i++) {
		if (strcmp(symbols[i].name, "___slab_alloc") == 0) {
			settings.slab_start = symbols[i].start;
			settings.slab_end = symbols[i].end;
		}
	}
	return settings;
}

static size_t buckets_size(const struct kernel_heap *heap)
{
	return heap->settings.bucket_count * sizeof(*heap->buckets);
}

static bool load(struct kernel_heap *heap, struct error *err)
{
	struct kernel_library *library = heap->recorder.library;
	struct bpf_map *map = kernel_library_map(library, "buckets");

	kernel_library_set(library, "heap", &heap->settings, sizeof(heap->settings));
	bpf_map__set_max_entries(map, (uint32_t)heap->settings.bucket_count);
	if (!recorder_load(&heap->recorder, err))
		return false;
	heap->tables = heap->recorder.tables;
	const void *buckets =
	        mmap(NULL, buckets_size(heap), PROT_READ, MAP_SHARED, bpf_map__fd(map), 0);

	if (buckets == MAP_FAILED)
		return error_set_errno(err, errno, "cannot map sonde's tables in the kernel");
	heap->buckets = buckets;
	return true;
}

/* The kernel does not run a program inside itself, as when an interrupt frees a block while another
 * free is being noted. That block would seem to have leaked. So frees get two sets of programs, of
 * which the second does nothing unless the first could not run. */
static bool attach_frees(struct kernel_heap *heap, struct error *err)
{
	struct kernel_probes *probes = recorder_add_probes(&heap->recorder);
	struct kernel_site sites[] = {
	        {KERNEL_TRACEPOINT, "kfree", "on_free", .arguments = 2},
	        {KERNEL_TRACEPOINT, "kmem_cache_free", "on_free", .arguments = 2},
	        {KERNEL_TRACEPOINT, "mm_page_free", "on_page_free", .arguments = 1},
	        {KERNEL_ENTRY, "kmem_cache_free_bulk", "on_batch_free", .arguments = 3},
	        {KERNEL_ENTRY, "kvfree_call_rcu", "on_later_free", .arguments = 2},
	};

	return kernel_probes_attach(probes, sites, ARRAY_SIZE(sites), err) &&
	       (!(sites[0].failure || sites[1].failure || sites[2].failure) ||
	        error_set(err, "this kernel does not report its frees; boot one built with "
	                       "CONFIG_EVENT_TRACING"));
}

/* For a function that only some kernels have, or whose arguments vary. The handler gets them all,
 * and their number as the cookie. */
static bool attach_if_present(struct kernel_probes *probes, struct kernel_site site,
                              struct error *err)
{
	struct btf_entry function = btf_catalog_find(site.name, BTF_KIND_FUNC);

	if (!function.module)
		return true;
	site.arguments = btf_vlen(btf_catalog_prototype(function).type);
	site.cookie = site.arguments;
	return kernel_probes_attach(probes, &site, 1, err);
}

/* No tracepoint tells of these. But every split of a group of pages passes the accounts of the
 * control groups, whether or not those are in use. */
static bool attach_page_changes(struct kernel_heap *heap, struct error *err)
{
	static const struct kernel_site sites[] = {
	        {KERNEL_ENTRY, "split_page_memcg", .handler = "on_split"},
	        {KERNEL_ENTRY, "folio_split_memcg_refs", .handler = "on_split"}, /* after 6.12 */
	        {KERNEL_ENTRY, "folio_migrate_flags", .handler = "on_move"},
	};
	struct kernel_probes *probes = recorder_add_probes(&heap->recorder);

	if (!btf_catalog_find(sites->name, BTF_KIND_FUNC).module)
		host_warn(heap->host, "this kernel lacks CONFIG_MEMCG, so a group of pages that is "
		                      "split counts whole until its first page is freed");
	for (size_t i = 0; i < ARRAY_SIZE(sites); i++)
		if (!attach_if_present(probes, sites[i], err))
			return false;
	return true;
}

static bool attach_allocations(struct kernel_heap *heap, struct error *err)
{
	/* These have the longer names from Linux 6.10 on. */
	static const struct kernel_site batches[] = {
	        {KERNEL_RETURN, "kmem_cache_alloc_bulk", .handler = "on_cache_batch"},
	        {KERNEL_RETURN, "kmem_cache_alloc_bulk_noprof", .handler = "on_cache_batch"},
	        {KERNEL_RETURN, "__alloc_pages_bulk", .handler = "on_page_batch"},
	        {KERNEL_RETURN, "alloc_pages_bulk_noprof", .handler = "on_page_batch"},
	};
	struct kernel_site sites[] = {
	        {KERNEL_TRACEPOINT, "kmalloc", "on_kmalloc", .arguments = 4},
	        {KERNEL_TRACEPOINT, "kmem_cache_alloc", "on_cache_alloc", .arguments = 3},
	        {KERNEL_TRACEPOINT, "mm_page_alloc", "on_page_alloc", .arguments = 2},
	};

	/* Until Linux 6.1 these had other arguments, and twins for other nodes. */
	if (btf_catalog_tracepoint("kmalloc_node").module)
		return error_set(err, "the kernel's memory can be traced from Linux 6.1 on");
	heap->allocations = recorder_add_probes(&heap->recorder);
	bool ok = kernel_probes_require(heap->allocations, sites, ARRAY_SIZE(sites), err);

	for (size_t i = 0; ok && i < ARRAY_SIZE(batches); i++)
		ok = attach_if_present(heap->allocations, batches[i], err);
	return ok;
}

static void heap_close(void *self)
{
	struct kernel_heap *heap = self;

	if (heap->buckets)
		munmap((void *)heap->buckets, buckets_size(heap));
	recorder_close(&heap->recorder);
	vec_free(&heap->growth.points);
	free(heap);
}

static bool start(struct kernel_heap *heap, uint64_t sample_bytes, struct error *err)
{
	if (!recorder_open(&heap->recorder, host_kernel(heap->host, err), heap_object, err))
		return false;
	heap->settings = choose_settings(sample_bytes);
	if (!heap->settings.slab_start)
		return error_set(err, "/proc/kallsyms does not show ___slab_alloc, so the caches' "
		                      "pages would count twice; run sonde as root, with "
		                      "kernel.kptr_restrict below 2, on a kernel that uses SLUB");
	if (!load(heap, err))
		return false;
	for (int set = 0; set < 2; set++)
		if (!attach_frees(heap, err))
			return false;
	if (!attach_page_changes(heap, err) || !attach_allocations(heap, err))
		return false;
	heap->first = heap->last = read_machine_memory();
	heap->tables->start_ns = heap->start_ns = kernel_now_ns();
	return true;
}

static void *heap_open(struct host *host, const void *config, struct error *err)
{
	const struct heap_config *options = config;

	if (options->alloc.count) {
		error_set(err, "--alloc and --free are for a program's own allocator; leave out "
		               "--kernel or --system to use them");
		return NULL;
	}
	struct kernel_heap *heap = mem_zalloc(sizeof(*heap));

	heap->host = host;
	if (start(heap, heap_sample_bytes(options), err))
		return heap;
	heap_close(heap);
	return NULL;
}

/* ---- Running ---- */

static bool heap_armed(void *self, struct buffer *summary, struct error *err)
{
	(void)self, (void)err;
	buffer_printf(summary, "the kernel's memory");
	return true;
}

static void heap_tick(void *self)
{
	struct kernel_heap *heap = self;

	if (!heap->stop_ns && heap_growth_is_due(&heap->growth, kernel_heap_now_ns(heap)))
		vec_push(&heap->growth.points, kernel_heap_point(heap));
}

/* The kernel frees many objects only once no reader can have them, and these would seem to have
 * leaked. This call waits for that, and some objects take two such waits. */
static void await_deferred_frees(void)
{
	for (int round = 0; round < 2; round++) {
		syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0);
		usleep(CALLBACK_PATIENCE_US);
	}
}

static void read_totals(struct kernel_heap *heap)
{
	heap->last = read_machine_memory();
	heap->missed = kernel_probes_missed(heap->allocations);
}

static void heap_detaching(void *self)
{
	struct kernel_heap *heap = self;

	heap->tables->start_ns = 0;
	heap->stop_ns = kernel_heap_now_ns(heap);
	read_totals(heap);
	await_deferred_frees();
	heap->allocations = NULL;
	recorder_stop(&heap->recorder);
}

static void report_on_heap(void *self, const json_t *params, struct report *report)
{
	struct kernel_heap *heap = self;

	if (heap->allocations)
		read_totals(heap);
	kernel_heap_report(heap, json_is_true(json_object_get(params, "brief")), report);
}

const struct service kernel_heap_service = {
        .name = "heap",
        .command = &heap_command,
        .kind = &report_kind_heap,
        .open = heap_open,
        .armed = heap_armed,
        .tick = heap_tick,
        .detaching = heap_detaching,
        .report = report_on_heap,
        .close = heap_close,
};
