/* The heap analysis inside the target: it turns allocator calls into entries in the accounts.
 *
 * A block is recorded when its call returns, and forgotten when the call that frees it begins. So
 * it is in the table only while no other thread can be given its address. */
#include "agent/consumers/heap.h"

#include <linux/mman.h>

#include "agent/private.h"
#include "stats/heap/blocks.h"
#include "stats/heap/mappings.h"

enum {
	NESTED_BYTES_MAX = 1 << 20 /* of stack, between an allocator call and one inside it */
};

struct heap_firing {
	const struct hit *hit;
	struct heap_accounts accounts;
	struct heap_thread *thread;
};

static const struct heap_constants *constants_of(const struct instance *instance)
{
	return (const void *)instance->constants;
}

static struct heap_tables *tables_of(const struct instance *instance)
{
	return arena_at(&agent_config.arena, constants_of(instance)->tables);
}

/* NULL until the daemon has been asked. */
static struct heap_thread *known_thread(const struct hit *hit, uint64_t owner)
{
	uint32_t root = thread_root(hit->thread, hit->instance->id);
	struct heap_thread *thread = &tables_of(hit->instance)->threads[root % HEAP_THREAD_LIMIT];

	return likely(thread->owner == owner) ? thread : NULL;
}

static struct heap_thread *thread_of(const struct hit *hit)
{
	/* The cookie changes at an exec. */
	uint64_t owner = agent_config.cookie ^ ((uint64_t)hit->tid << 32 | (uint32_t)hit->pid);
	struct heap_thread *thread = known_thread(hit, owner);

	if (likely(thread))
		return thread;
	if (thread_root(hit->thread, hit->instance->id) == HEAP_THREAD_LIMIT)
		HEAP_ADD(tables_of(hit->instance)->lost[HEAP_LOST_THREADS], 1);
	else
		agent_ask(hit, ASK_HEAP_THREAD, (const uint64_t[4]){owner});
	return known_thread(hit, owner);
}

static uint64_t now_ns(const struct heap_firing *firing)
{
	return ticks_to_ns(firing->hit->ticks - constants_of(firing->hit->instance)->start_ticks);
}

/* ---- The call in progress ---- */

static uint64_t size_of(union heap_probe probe, uint64_t size, uint64_t count)
{
	return probe.has_count && __builtin_mul_overflow(size, count, &size) ? UINT64_MAX : size;
}

/* On a stack that has just been made, it may lie past the end of the mapping. No call puts one at
 * the start of a page, so 0 can stand for that. */
static uint64_t return_address_of(uint64_t sp)
{
	uint64_t addr = return_address_place(sp);

	return likely(addr % MIN_PAGE_BYTES) ? *(const uint64_t *)addr : 0;
}

static void begin_call(struct heap_thread *thread, union heap_probe probe, const struct site *site,
                       uint64_t sp, uint64_t size, uint64_t address)
{
	struct heap_call *call = &thread->call;

	thread->calls++;
	call->sp = sp;
	call->return_address = return_address_of(sp);
	call->function = site->address;
	call->size = size;
	call->address = address;
	call->probe = probe.id;
	call->has_old = false;
}

/* Whether an entry belongs to the call in progress, which has called the function or jumped to it.
 * A call that an exception has left soon loses its return address. */
static bool is_nested(const struct heap_call *call, const struct site *site, uint64_t sp)
{
	return call->sp - sp < NESTED_BYTES_MAX &&
	       agent_peek(return_address_place(call->sp)) == call->return_address &&
	       (sp != call->sp || site->address != call->function);
}

static bool ends_call(const struct heap_call *call, uint64_t sp)
{
	return call->sp == sp && return_address_of(sp) == call->return_address;
}

/* For an action that gives a block. */
static bool has_succeeded(const struct heap_call *call, uint64_t result)
{
	union heap_probe probe = {.id = call->probe};

	return probe.action == HEAP_ALLOCATE_INTO     ? !(int)result
	       : probe.action == HEAP_RESIZE_IN_PLACE ? result >= call->size
	                                              : result != 0;
}

/* False, with nothing changed, if the next pick lies within the block. */
static bool pass_over(struct heap_thread *thread)
{
	uint64_t size = heap_sampled_size(thread->call.size);

	if (size >= thread->distance)
		return false;
	thread->distance -= size;
	return true;
}

/* ---- Tallies ---- */

static uint32_t stack_of(const struct heap_firing *firing)
{
	struct heap_thread *thread = firing->thread;

	return agent_stack_id(firing->hit, &firing->accounts.tables->stacks, &thread->stack_bounds,
	                      registers_sp(firing->hit->regs), thread->call.function);
}

/* Once half the tallies are in use, new ones are shared by all threads. */
static uint32_t tally_of(const struct heap_firing *firing, uint32_t stack, enum heap_source source,
                         uint64_t size)
{
	struct heap_tables *tables = firing->accounts.tables;
	uint32_t tid = (uint32_t)firing->thread->tally_tid;
	union heap_tally_key key = {0};

	key.stack = stack;
	key.source = source;
	key.size_class = heap_size_class(size);
	key.is_used = true;
	return shared_table_find(shared_table_of(tables->tallies), key.wide, tid)
	               ?: shared_table_intern(
	                          shared_table_of(tables->tallies), key.wide,
	                          LOAD(tables->tallies.used) < HEAP_TALLY_LIMIT / 2 ? tid : 0);
}

/* ---- Blocks ---- */

static uint64_t key_of(const struct heap_firing *firing, union heap_probe probe, uint64_t address)
{
	return heap_block_key(firing->thread->space, address, probe.is_pooled);
}

/* A function that only wraps malloc may have its blocks given to free. */
static bool take_block(const struct heap_firing *firing, union heap_probe probe, uint64_t address,
                       struct heap_block *out)
{
	return heap_blocks_take(&firing->accounts, key_of(firing, probe, address), out) ||
	       (!probe.is_pooled &&
	        heap_blocks_take(&firing->accounts,
	                         heap_block_key(firing->thread->space, address, true), out));
}

static void free_block(const struct heap_firing *firing, union heap_probe probe, uint64_t address)
{
	struct heap_block block;

	if (take_block(firing, probe, address, &block))
		heap_count_freed(&firing->accounts, &block);
}

static bool put_block(const struct heap_firing *firing, uint64_t key,
                      const struct heap_block *block)
{
	if (heap_blocks_put(&firing->accounts, key, block))
		return true;
	HEAP_ADD(firing->accounts.tables->lost[HEAP_LOST_BLOCKS], 1);
	return false;
}

static APART void record_block(const struct heap_firing *firing, uint64_t key)
{
	const struct heap_accounts *accounts = &firing->accounts;
	struct heap_thread *thread = firing->thread;
	uint64_t size = thread->call.size, born_ns = now_ns(firing);
	struct heap_weight weight = heap_weight_of(size, accounts->sample_bytes);
	uint32_t tally = tally_of(firing, stack_of(firing), HEAP_FROM_ALLOCATOR, size);
	struct heap_block block = {size, tally, (uint32_t)(born_ns >> HEAP_TIME_SHIFT)}, stale;

	thread->recorded++;
	thread->distance = heap_next_distance(&thread->random, accounts->sample_bytes);
	/* If the address is in the table still, its block was freed in a way that has no probe. */
	if (heap_blocks_take(accounts, key, &stale))
		heap_count_freed(accounts, &stale);
	heap_count_allocation(accounts->tables, block.tally, weight);
	if (put_block(firing, key, &block))
		heap_count_live(accounts->tables, block.tally, weight, born_ns);
}

/* Settles the block that a call was to resize. */
static void end_old_block(const struct heap_firing *firing, bool is_freed)
{
	struct heap_call *call = &firing->thread->call;
	uint64_t key = key_of(firing, (union heap_probe){.id = call->probe}, call->address);

	if (call->has_old && (is_freed || !put_block(firing, key, &call->old)))
		heap_count_freed(&firing->accounts, &call->old);
}

static void end_block_call(const struct heap_firing *firing, union heap_probe probe,
                           uint64_t result)
{
	const struct heap_call *call = &firing->thread->call;
	bool succeeded = has_succeeded(call, result);

	/* A resize to no bytes may free the block and return NULL. */
	end_old_block(firing, succeeded || !call->size || probe.action == HEAP_RESIZE_OR_FREE);
	if (!succeeded || pass_over(firing->thread))
		return;
	uint64_t address = probe.action == HEAP_ALLOCATE_INTO     ? agent_peek(call->address)
	                   : probe.action == HEAP_RESIZE_IN_PLACE ? call->address
	                                                          : result;

	if (address)
		record_block(firing, key_of(firing, probe, address));
}

/* ---- Mappings ---- */

static bool unmap(const struct heap_firing *firing, uint64_t address, uint64_t size,
                  struct heap_mapping *out)
{
	return heap_mappings_remove(firing->accounts.tables, firing->thread->space,
	                            heap_pages_of(address, size), out);
}

static void record_mapping(const struct heap_firing *firing, enum heap_source source,
                           uint64_t address, uint64_t size)
{
	struct heap_tables *tables = firing->accounts.tables;
	struct heap_pages pages = heap_pages_of(address, size);
	struct heap_weight weight = {HEAP_ONE, heap_pages_bytes(pages)};

	if (!weight.bytes)
		return;
	uint32_t stack = stack_of(firing);

	if (shared_entry(tables->stacks.table, stack)->role == HEAP_ROLE_ALLOCATOR)
		return;
	struct heap_mapping mapping = {firing->thread->space,
	                               tally_of(firing, stack, source, weight.bytes),
	                               (uint32_t)(now_ns(firing) >> HEAP_TIME_SHIFT)};

	firing->thread->recorded++;
	heap_count_allocation(tables, mapping.tally, weight);
	heap_mappings_add(tables, pages, mapping);
}

static uint64_t *break_of(const struct heap_firing *firing)
{
	return &firing->accounts.tables->breaks[firing->thread->space % HEAP_SPACE_LIMIT];
}

static void move_break(const struct heap_firing *firing, uint64_t from, uint64_t to)
{
	struct heap_mapping unused;

	*break_of(firing) = to;
	if (to < from)
		unmap(firing, to, from - to, &unused);
	else if (from)
		record_mapping(firing, HEAP_FROM_BRK, from, to - from);
}

/* Address space that is only reserved, and a thread's stack, are left out. */
static bool is_anonymous_memory(uint64_t protection, uint64_t flags)
{
	return (int)protection != PROT_NONE && (flags & MAP_ANONYMOUS) && !(flags & MAP_STACK);
}

static void begin_mapping_call(const struct heap_firing *firing, union heap_probe probe)
{
	const struct registers *regs = firing->hit->regs;
	struct heap_call *call = &firing->thread->call;
	struct heap_mapping old;

	call->is_new_anonymous =
	        probe.action == HEAP_MMAP &&
	        is_anonymous_memory(registers_argument(regs, 2), registers_argument(regs, 3));
	if (probe.action != HEAP_MREMAP || call->address % MIN_PAGE_BYTES ||
	    !unmap(firing, call->address, registers_argument(regs, 1), &old))
		return;
	call->old = (struct heap_block){registers_argument(regs, 1), old.tally, old.born};
	call->has_old = call->is_new_anonymous = true;
}

static void end_mapping_call(const struct heap_firing *firing, union heap_probe probe,
                             uint64_t result)
{
	const struct heap_call *call = &firing->thread->call;
	struct heap_mapping replaced;

	if (probe.action == HEAP_BRK) {
		if (!(int)result && call->address)
			move_break(firing, *break_of(firing), call->address);
	} else if (result == UINT64_MAX) {
		if (call->has_old)
			heap_mappings_add(firing->accounts.tables,
			                  heap_pages_of(call->address, call->old.size),
			                  (struct heap_mapping){firing->thread->space,
			                                        call->old.tally, call->old.born});
	} else if (probe.action == HEAP_SBRK) {
		move_break(firing, result, result + call->size);
	} else {
		unmap(firing, result, call->size, &replaced);
		if (call->is_new_anonymous)
			record_mapping(firing, HEAP_FROM_MMAP, result, call->size);
	}
}

/* ---- Entries and returns ---- */

static bool resizes(union heap_probe probe)
{
	return probe.action >= HEAP_RESIZE && probe.action <= HEAP_RESIZE_IN_PLACE;
}

/* For a call whose return will not be seen. */
static void abandon_call(const struct heap_firing *firing)
{
	struct heap_call *call = &firing->thread->call;

	if (call->sp && resizes((union heap_probe){.id = call->probe}))
		end_old_block(firing, false);
	call->sp = 0;
}

/* Only the outermost call allocates, but a call at any depth frees. */
static void enter(const struct heap_firing *firing, union heap_probe probe)
{
	const struct registers *regs = firing->hit->regs;
	struct heap_call *call = &firing->thread->call;
	uint64_t sp = registers_sp(regs), address = registers_argument(regs, probe.block_at);
	uint64_t size = size_of(probe, registers_argument(regs, probe.size_at),
	                        registers_argument(regs, probe.count_at));
	struct heap_mapping unused;

	if (probe.action == HEAP_FREE) {
		free_block(firing, probe, address);
	} else if (probe.action == HEAP_MUNMAP) {
		if (address % MIN_PAGE_BYTES == 0)
			unmap(firing, address, size, &unused);
	} else if (is_nested(call, firing->hit->site, sp)) {
		if (resizes(probe))
			free_block(firing, probe, address);
		else if (probe.action == HEAP_BRK && address &&
		         (union heap_probe){.id = call->probe}.action != HEAP_SBRK)
			*break_of(firing) = address;
	} else {
		abandon_call(firing);
		begin_call(firing->thread, probe, firing->hit->site, sp, size, address);
		if (resizes(probe))
			call->has_old = take_block(firing, probe, address, &call->old);
		else if (probe.action >= HEAP_MMAP)
			begin_mapping_call(firing, probe);
	}
}

static void leave(const struct heap_firing *firing)
{
	const struct hit *hit = firing->hit;
	struct heap_call *call = &firing->thread->call;
	union heap_probe probe = {.id = call->probe};

	if (!ends_call(call, registers_sp(hit->regs)))
		return;
	if (hit->site->kind != SITE_RETURN && probe.jumps_to_memset) {
		end_block_call(firing, probe, registers_argument(hit->regs, 0));
	} else if (hit->site->kind != SITE_RETURN) {
		/* A call that jumps to code with no probes ends there, before it has a result. */
		HEAP_ADD(firing->accounts.tables->lost[HEAP_LOST_RESULTS], 1);
		abandon_call(firing);
	} else if (probe.action >= HEAP_MMAP) {
		end_mapping_call(firing, probe, registers_result(hit->regs));
	} else {
		end_block_call(firing, probe, registers_result(hit->regs));
	}
	call->sp = 0;
}

/* Returns the thread's entry, or NULL if it has none. */
static struct heap_thread *consume(const struct hit *hit, const struct consumer *consumer)
{
	const struct heap_constants *constants = constants_of(hit->instance);
	const struct heap_firing firing = {
	        hit,
	        {tables_of(hit->instance), constants->sample_bytes, constants->levels},
	        thread_of(hit)};

	if (firing.thread && consumer->moment == ON_ENTRY)
		enter(&firing, (union heap_probe){.id = consumer->id});
	else if (firing.thread)
		leave(&firing);
	return firing.thread;
}

void heap_consume(struct hit *hit, const struct consumer *consumer)
{
	consume(hit, consumer);
}

void heap_fire(struct slot *slot, const struct saved *saved, const struct kept *kept)
{
	const struct site *site = site_at(saved_site(saved));
	struct arena_thread *block = slot->block;
	struct registers regs;
	struct hit hit = {.arena = &agent_config.arena,
	                  .thread = block,
	                  .regs = &regs,
	                  .site = site,
	                  .instance = instance_of(site->consumers),
	                  .pid = slot->pid,
	                  .tid = slot->tid};
	bool is_measured = agent_config.arena.header->measures_consumers;

	/* Only the birth of a block needs the time, and that is never at an entry. */
	if (is_measured || site->kind != SITE_ENTRY)
		hit.ticks = read_clock();
	machine_registers(saved, kept, site->address, &regs);
	struct heap_thread *thread = consume(&hit, &site->consumers[0].wanted);

	slot->heap = (struct slot_cache){thread ? site->consumers[0].instance : 0,
	                                 tables_of(hit.instance), thread};
	block->ledger.overhead_ticks += block->costs.timed_ticks;
	if (is_measured) {
		uint64_t ticks = read_clock() - hit.ticks;

		block->ledger.overhead_ticks += ticks;
		block->measured_ticks += ticks;
	}
}

/* ---- The plain paths, for blocks that are not recorded ---- */

static uint8_t leave_plainly(const struct slot *slot)
{
	slot->block->ledger.overhead_ticks += slot->block->costs.idle_ticks;
	return NEEDS_NOTHING;
}

static APART uint8_t enter_nested(const struct slot *slot, const struct saved *saved,
                                  const struct site *site, const struct heap_thread *thread)
{
	return is_nested(&thread->call, site, saved_sp(saved)) ? leave_plainly(slot)
	                                                       : NEEDS_FRAMELESS;
}

/* A block that may be recorded. Freeing it needs neither a stack nor the time. */
static APART uint8_t free_plainly(const struct slot *slot, const struct site *site,
                                  uint64_t address)
{
	const struct site_consumer *consumer = site->consumers;
	const struct heap_constants *constants = constants_of(instance_of(consumer));
	const struct heap_firing firing = {
	        .accounts = {slot->heap.tables, constants->sample_bytes, constants->levels},
	        .thread = slot->heap.thread};

	if (slot->heap.instance != consumer->instance ||
	    agent_config.arena.header->measures_consumers)
		return NEEDS_FRAMELESS;
	free_block(&firing, (union heap_probe){.id = consumer->wanted.id}, address);
	slot->block->ledger.overhead_ticks += slot->block->costs.timed_ticks;
	return NEEDS_NOTHING;
}

APART uint8_t heap_enter_plainly(struct slot *slot, const struct saved *saved,
                                 const struct site *site)
{
	union heap_probe probe = {.id = site->consumers[0].wanted.id};
	const struct instance *instance = instance_of(site->consumers);
	uint64_t address = saved_argument(saved, probe.block_at);

	if (probe.action >= HEAP_RESIZE &&
	    (probe.action >= HEAP_MMAP || heap_filter_passes(tables_of(instance), address)))
		return probe.action == HEAP_FREE ? free_plainly(slot, site, address)
		                                 : NEEDS_FRAMELESS;
	if (probe.action == HEAP_FREE)
		return leave_plainly(slot);
	struct heap_thread *thread = slot->heap.thread;

	if (unlikely(slot->heap.instance != site->consumers[0].instance))
		return NEEDS_FRAMELESS;
	if (unlikely(thread->call.sp))
		return enter_nested(slot, saved, site, thread);
	begin_call(thread, probe, site, saved_sp(saved),
	           size_of(probe, saved_argument(saved, probe.size_at),
	                   saved_argument(saved, probe.count_at)),
	           address);
	return leave_plainly(slot);
}

APART uint8_t heap_return_plainly(struct slot *slot, const struct saved *saved,
                                  const struct site *site)
{
	struct heap_thread *thread = slot->heap.thread;

	if (unlikely(slot->heap.instance != site->consumers[0].instance))
		return NEEDS_FRAMELESS;
	if (!ends_call(&thread->call, saved_sp(saved)))
		return leave_plainly(slot);
	struct heap_call *call = &thread->call;

	if (unlikely(call->has_old || (union heap_probe){.id = call->probe}.action >= HEAP_MMAP ||
	             !has_succeeded(call, saved_result(saved)) || !pass_over(thread)))
		return NEEDS_FRAMELESS;
	call->sp = 0;
	return leave_plainly(slot);
}
