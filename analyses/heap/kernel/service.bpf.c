/* Keeps the accounts of the kernel's allocations. It runs inside the allocator, so it takes no lock
 * and no memory. The kernel reports a block after handing it out and before taking it back, so no
 * two processors ever mean the same address. */
#include "analyses/heap/kernel/tables.h"
#include "kernel/programs/slots.h"
#include "kernel/programs/stacks.h"

enum {
	FIRST_ADDRESS = 4096,  /* kmalloc gives a lower one for no bytes */
	PAGES_IN_SLABS = 2,    /* kmalloc takes anything larger straight from the pages */
	ALLOCATOR_FRAMES = 12, /* from BPF's own to the one that takes pages for a cache */
};

enum stack_use {
	USE_UNKNOWN,
	USE_OWN,
	USE_FOR_CACHE,
};

struct KERNEL_TYPE kmem_cache___heap {
	unsigned size;
	const char *name;
};

struct KERNEL_TYPE page___heap {
	unsigned long flags;
};

struct sampler {
	uint64_t distance, random;
};

KERNEL_SETTINGS(struct kernel_heap_settings, heap);
KERNEL_MAP(tables, ARRAY, uint32_t, struct kernel_heap_tables, 1, BPF_F_MMAPABLE);
KERNEL_MAP(buckets, ARRAY, uint32_t, struct kernel_heap_bucket, 1, BPF_F_MMAPABLE);
KERNEL_MAP(samplers, PERCPU_ARRAY, uint32_t, struct sampler, 1, 0);

static __always_inline struct kernel_heap_bucket *bucket_of_address(uint64_t address)
{
	return bpf_map_lookup_elem(&buckets,
	                           &(uint32_t){spread(address) & (heap.bucket_count - 1)});
}

/* ---- Tallies ---- */

/* BPF cannot return a struct, so this is the only call, which the compiler inlines. */
__noinline int weigh(uint64_t size, struct heap_weight *out)
{
	if (out)
		*out = heap_weight_of(size, heap.sample_bytes);
	return 0;
}

/* `sign` is 1 for a block that becomes live, -1 for a freed one, and 0 for one with no place. */
__noinline int count_block(uint32_t slot, uint64_t size, int64_t sign, uint64_t is_new)
{
	struct kernel_heap_tables *accounts = FIRST_VALUE(tables);
	struct heap_weight weight = {0};

	if (!accounts)
		return 0;
	weigh(size, &weight);
	struct kernel_heap_tally *tally = &accounts->tallies[bounded(slot, KERNEL_HEAP_TALLIES)];
	int64_t peak_bytes = accounts->peak_bytes, change = sign * (int64_t)weight.bytes;

	if (is_new) {
		ATOMIC_ADD(tally->allocations, weight.allocations);
		ATOMIC_ADD(tally->bytes, weight.bytes);
	}
	if (!sign)
		return 0;
	if (tally->for_peak_of != peak_bytes) {
		tally->at_peak = tally->live_bytes;
		tally->for_peak_of = peak_bytes;
	}
	ATOMIC_ADD(tally->live_allocations, sign * (int64_t)weight.allocations);
	ATOMIC_ADD(tally->live_bytes, change);
	int64_t held_bytes = ATOMIC_ADD(accounts->held_bytes, change) + change;

	if (held_bytes > peak_bytes) {
		raise_to(&accounts->peak_bytes, held_bytes);
		accounts->peak_ns = bpf_ktime_get_ns();
	}
	return 0;
}

__noinline uint32_t find_cache(uint64_t cache)
{
	struct kernel_heap_tables *accounts = FIRST_VALUE(tables);

	if (!accounts)
		return 0;
	uint32_t slot = slots_find(accounts->cache_keys, KERNEL_HEAP_CACHES, cache, true);
	char *name = accounts->cache_names[bounded(slot, KERNEL_HEAP_CACHES)];

	if (slot && (int64_t)cache < 0 && !*name)
		bpf_probe_read_kernel_str(name, KERNEL_CACHE_NAME_SIZE,
		                          BPF_CORE_READ((struct kmem_cache___heap *)cache, name));
	return slot;
}

__noinline uint32_t find_tally(uint64_t key, uint64_t adds)
{
	struct kernel_heap_tables *accounts = FIRST_VALUE(tables);

	return accounts ? slots_find(accounts->tally_keys, KERNEL_HEAP_TALLIES, key, adds) : 0;
}

/* Once the table is half full, new threads share a tally, which leaves room for new stacks. */
static __always_inline uint32_t choose_tally(struct kernel_heap_tables *accounts,
                                             union kernel_heap_key key)
{
	uint32_t slot = find_tally(key.wide, false);

	if (slot)
		return slot;
	if (ATOMIC_ADD(accounts->tallies_used, 1) >= KERNEL_HEAP_TALLIES / 2)
		key.tid = 0;
	slot = find_tally(key.wide, true);
	if (!slot)
		ATOMIC_ADD(accounts->lost[KERNEL_LOST_SITES], 1);
	return slot;
}

/* ---- Blocks ---- */

/* The place of an address in its bucket, or -1. */
__noinline int find_place(uint64_t address)
{
	const struct kernel_heap_bucket *bucket = bucket_of_address(address);

	for (int i = 0; bucket && i < KERNEL_BUCKET_BLOCKS; i++)
		if (bucket->addresses[i] == address)
			return i;
	return -1;
}

/* Takes a block out of the table and out of the live figures. False if it was not there. */
__noinline int take_block(uint64_t address, struct kernel_heap_block *out)
{
	int place = address < FIRST_ADDRESS ? -1 : find_place(address);
	struct kernel_heap_bucket *bucket = place < 0 ? NULL : bucket_of_address(address);

	if (!bucket || !out)
		return false;
	uint64_t at = bounded(place, KERNEL_BUCKET_BLOCKS);

	*out = bucket->blocks[at];
	if (__sync_val_compare_and_swap(&bucket->addresses[at], address, 0) != address)
		return false;
	count_block(out->tally, out->size, -1, false);
	return true;
}

static __always_inline long forget(uint64_t address)
{
	take_block(address, &(struct kernel_heap_block){0});
	return 0;
}

__noinline int claim_place(uint64_t address)
{
	struct kernel_heap_bucket *bucket = bucket_of_address(address);

	for (int i = 0; bucket && i < KERNEL_BUCKET_BLOCKS; i++)
		if (!bucket->addresses[i] &&
		    !__sync_val_compare_and_swap(&bucket->addresses[i], 0, address))
			return i;
	return -1;
}

/* A block that is not new counts as live, but has been counted as allocated already. */
__noinline int put_block(uint64_t address, const struct kernel_heap_block *block, uint64_t is_new)
{
	struct kernel_heap_tables *accounts = FIRST_VALUE(tables);
	struct kernel_heap_bucket *bucket = bucket_of_address(address);

	if (!accounts || !bucket || !block)
		return 0;
	int place = claim_place(address);

	if (place < 0)
		ATOMIC_ADD(accounts->lost[KERNEL_LOST_BLOCKS], 1);
	else
		bucket->blocks[bounded(place, KERNEL_BUCKET_BLOCKS)] = *block;
	return count_block(block->tally, block->size, place >= 0, is_new);
}

__noinline int record(uint64_t address, uint64_t size, uint64_t cache, uint32_t stack)
{
	struct kernel_heap_tables *accounts = FIRST_VALUE(tables);

	if (!accounts)
		return 0;
	uint32_t tally = choose_tally(
	        accounts, (union kernel_heap_key){.stack = stack,
	                                          .cache = find_cache(cache),
	                                          .size_class = 63 - __builtin_clzll(size | 1),
	                                          .tid = scope_tid(),
	                                          .is_used = 1});
	uint64_t age_ns = bpf_ktime_get_ns() - accounts->start_ns;
	struct kernel_heap_block block = {(uint32_t)size, tally,
	                                  (uint32_t)(age_ns >> KERNEL_HEAP_TIME_SHIFT)};

	return put_block(address, &block, true);
}

/* ---- Allocations ---- */

/* sonde's own growth would lead the report of a quiet machine. */
static __always_inline bool is_traced(void)
{
	uint32_t pid = scope_pid();

	return scope_has(pid) && !scope_is_sonde(pid);
}

/* Whether to record a new block. Any older block at its address was freed unseen. */
__noinline int is_picked(uint64_t address, uint64_t size)
{
	const struct kernel_heap_tables *accounts = FIRST_VALUE(tables);
	struct sampler *sampler = FIRST_VALUE(samplers);

	forget(address);
	if (address < FIRST_ADDRESS || !accounts || !sampler || !accounts->start_ns || !is_traced())
		return false;
	if (!heap.sample_bytes)
		return true;
	if (!sampler->distance) {
		sampler->random = bpf_get_prandom_u32();
		sampler->distance = heap_next_distance(&sampler->random, heap.sample_bytes);
	}
	if (sampler->distance > size) {
		sampler->distance -= size;
		return false;
	}
	sampler->distance = 0;
	return true;
}

static long on_kmalloc(void *context, struct kernel_event *event)
{
	uint64_t address = event->arguments[1], size = event->arguments[3];

	if (size <= PAGES_IN_SLABS * heap.page_size && is_picked(address, size))
		record(address, size, size, stacks_id(context));
	return 0;
}

static __always_inline uint64_t object_size(uint64_t cache)
{
	return BPF_CORE_READ((struct kmem_cache___heap *)cache, size);
}

static long on_cache_alloc(void *context, struct kernel_event *event)
{
	uint64_t address = event->arguments[1], cache = event->arguments[2];
	uint64_t size = object_size(cache);

	if (is_picked(address, size))
		record(address, size, cache, stacks_id(context));
	return 0;
}

static __noinline uint32_t find_use(void *context)
{
	uint64_t frames[ALLOCATOR_FRAMES] = {0};

	bpf_get_stack(context, frames, sizeof(frames), 0);
	for (int i = 0; i < ALLOCATOR_FRAMES; i++)
		if (frames[i] > heap.slab_start && frames[i] < heap.slab_end)
			return USE_FOR_CACHE;
	return USE_OWN;
}

/* The pages that a cache takes are counted as its objects, so they are left out here. */
static long on_page_alloc(void *context, struct kernel_event *event)
{
	struct kernel_heap_tables *accounts = FIRST_VALUE(tables);
	uint64_t page = event->arguments[0], size = heap.page_size << (event->arguments[1] & 31);

	if (!accounts || !is_picked(page, size))
		return 0;
	uint32_t stack = stacks_id(context);
	uint8_t *use = &accounts->stack_uses[bounded(stack, KERNEL_HEAP_STACKS)];

	if (!stack || *use == USE_UNKNOWN)
		*use = find_use(context);
	if (*use == USE_OWN)
		record(page, size, KERNEL_CACHE_OF_PAGES, stack);
	return 0;
}

/* The functions that take or give many blocks at once have no tracepoint. */
struct batch {
	uint64_t addresses, size, cache, stack;
};

static __always_inline uint64_t address_in(const struct batch *batch, uint32_t index)
{
	uint64_t address = 0;

	bpf_probe_read_kernel(&address, sizeof(address),
	                      (const uint64_t *)batch->addresses + index);
	return address;
}

/* A list of pages may have some from before, or one that has passed the tracepoint. */
static long allocate_one(uint32_t index, struct batch *batch)
{
	uint64_t address = address_in(batch, index);

	if ((batch->cache != KERNEL_CACHE_OF_PAGES || find_place(address) < 0) &&
	    is_picked(address, batch->size))
		record(address, batch->size, batch->cache, batch->stack);
	return 0;
}

static __always_inline long allocate_all(void *context, uint32_t count, struct batch batch)
{
	if (!batch.addresses || !is_traced())
		return 0;
	batch.stack = stacks_id(context);
	return bpf_loop(count, allocate_one, &batch, 0);
}

static long on_cache_batch(void *context, struct kernel_event *event)
{
	uint64_t cache = event->arguments[0];

	return allocate_all(context, event->result,
	                    (struct batch){event->arguments[3], object_size(cache), cache});
}

/* The list is the last argument, and the cookie says whether that is the sixth or the fifth. */
static long on_page_batch(void *context, struct kernel_event *event)
{
	uint64_t sixth = event->arguments[5], fifth = event->arguments[4];

	barrier_var(sixth);
	barrier_var(fifth);
	return allocate_all(context, event->result,
	                    (struct batch){event->cookie == 6 ? sixth : fifth, heap.page_size,
	                                   KERNEL_CACHE_OF_PAGES});
}

/* ---- Pages that are split or moved ----
 * Only their owner does that, so no free comes meanwhile. */

/* A piece is kept each time that the credit, which grows by `step` for each, reaches `cost`. */
struct split {
	struct kernel_heap_block piece;
	uint64_t address, stride;
	uint64_t credit, step, cost;
};

static long keep_piece(uint32_t index, struct split *split)
{
	uint64_t address = split->address + index * split->stride;

	split->credit += split->step;
	if (split->credit < split->cost)
		return 0;
	split->credit -= split->cost;
	forget(address);
	put_block(address, &split->piece, false);
	return 0;
}

/* Each piece becomes a block, with the group's site and age. Of a sampled group only some are kept,
 * so that each has had the chance of any block of its size. The third argument is the order of the
 * pieces, where the kernel has one. */
static long on_split(void *context, struct kernel_event *event)
{
	uint64_t order = event->arguments[2] & 31, piece_size = heap.page_size << order;
	struct split split = {.address = event->arguments[0],
	                      .stride = bpf_core_type_size(struct page___heap) << order};

	if (!take_block(split.address, &split.piece))
		return 0;
	uint64_t group_size = split.piece.size;
	struct heap_weight group = {0}, piece = {0};

	split.piece.size = (uint32_t)MIN_OF(piece_size, group_size);
	weigh(group_size, &group);
	weigh(split.piece.size, &piece);
	if (!split.piece.size || !piece.allocations)
		return 0;
	split.step = group.allocations;
	split.cost = piece.allocations;
	split.credit = ((uint64_t)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32()) % split.cost;
	return bpf_loop((uint32_t)(group_size / split.piece.size), keep_piece, &split, 0);
}

/* Compaction takes the new page with no tracepoint, and then frees the old one with the usual one.
 * Whoever else moves a page has been charged for the new one. */
static long on_move(void *context, struct kernel_event *event)
{
	struct kernel_heap_block block = {0};

	forget(event->arguments[0]);
	if (take_block(event->arguments[1], &block))
		put_block(event->arguments[0], &block, false);
	return 0;
}

/* ---- Frees ---- */

static long on_free(void *context, struct kernel_event *event)
{
	return forget(event->arguments[1]);
}

static long on_page_free(void *context, struct kernel_event *event)
{
	return forget(event->arguments[0]);
}

static long forget_one(uint32_t index, struct batch *batch)
{
	forget(address_in(batch, index));
	return 0;
}

static long on_batch_free(void *context, struct kernel_event *event)
{
	return bpf_loop(event->arguments[1], forget_one, &(struct batch){event->arguments[2]}, 0);
}

/* kfree_rcu may keep a block for seconds. Before Linux 6.3 it is given the offset of the block's
 * rcu_head, and not the block. */
static long on_later_free(void *context, struct kernel_event *event)
{
	uint64_t head = event->arguments[0], block = event->arguments[1];

	return forget(head && block < FIRST_ADDRESS ? head - block : block);
}

KERNEL_EXPORTS(EXPORT(on_kmalloc); EXPORT(on_cache_alloc); EXPORT(on_page_alloc);
               EXPORT(on_cache_batch); EXPORT(on_page_batch); EXPORT(on_free); EXPORT(on_page_free);
               EXPORT(on_batch_free); EXPORT(on_later_free); EXPORT(on_split); EXPORT(on_move);
               STACKS_EXPORTS)
