#include "breakpoints/patch/agent_mapping.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "arch/x86_64/agent/machine.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "breakpoints/patch/agent_image.h"
#include "breakpoints/patch/delivery.h"
#include "tracer/inject.h"
#include "tracer/proc/status.h"

#define MB ((size_t)1 << 20)

/* Address space, of which only what is touched costs memory. The small one is for targets that
 * are charged for address space too. Half of the tables is the journal. */
static const struct residence_size roomy = {.threads = 8192, .frames = 1 << 20, .tables = 64 * MB};
static const struct residence_size small = {.threads = 128, .frames = 1 << 13, .tables = 4 * MB};
static const uint64_t roomy_needs_bytes = 8192 * MB, small_arena_spare_bytes = 4 * MB;

static uint64_t take(uint64_t *at, uint64_t size)
{
	uint64_t start = *at;

	*at += ALIGN_UP(size, PAGE_BYTES);
	return start;
}

uint64_t residence_lay_out(struct agent_config *config, const struct residence_size *size,
                           uint64_t start, uint64_t arena_mask)
{
	uint64_t at = start;

	config->magic = AGENT_MAGIC;
	config->start = start;
	config->slots = take(&at, (size->threads + 1) * SLOT_SIZE) + SLOT_AT;
	config->slots_end = config->slots + SLOT_SIZE;
	config->frames = (void *)take(&at, size->frames * sizeof(struct frame));
	config->frame_mask = size->frames - 1;
	config->frame_pages = (void *)take(&at, ALIGN_UP(size->frames / FRAMES_PER_PAGE, 64) / 8);
	config->arguments = (void *)take(&at, size->frames * sizeof(struct saved_arguments));
	config->targets = (void *)take(&at, TARGET_SLOTS * sizeof(uint64_t));
	uint64_t agent = take(&at, size->tables / 2);

	config->journal = (void *)take(&at, size->tables / 2);
	config->arena.mask = arena_mask;
	config->arena.header = (void *)take(&at, arena_mask + sizeof(uint64_t) + ARENA_SLACK);
	config->size = at - start;
	config->on_trap = agent + agent_labels()->on_trap;
	return agent;
}

static bool overcommit_is_strict(void)
{
	struct buffer text = {0};
	bool strict = file_read("/proc/sys/vm/overcommit_memory", 64, &text) &&
	              buffer_text(&text)[0] == '2';

	buffer_free(&text);
	return strict;
}

static bool pays_for_address_space(pid_t tid)
{
	struct status status = {0};

	status_read(tid, &status);
	return status.locked_bytes || overcommit_is_strict() ||
	       status_limit(tid, "Max address space") < status.size_bytes + roomy_needs_bytes ||
	       status_limit(tid, "Max data size") < status.data_bytes + roomy_needs_bytes;
}

static void start_tables(struct residence *residence)
{
	size_t size;
	const uint8_t *image = agent_image(&size);

	if (!residence->tables.size && !residence->tables_inherited)
		buffer_add(&residence->tables, image, size);
}

static size_t tables_size(const struct residence *residence)
{
	return residence->tables_inherited + residence->tables.size;
}

static bool map_over(struct injection *injection, uint64_t start, uint64_t end, int protection,
                     int fd, struct error *err)
{
	int64_t result = inject(
	        injection, SYS_mmap, start, end - start, (uint64_t)protection,
	        MAP_FIXED | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED),
	        (uint64_t)fd);

	return result >= 0 ||
	       error_set_errno(err, (int)-result, "cannot map %s in thread %d",
	                       protection & PROT_EXEC ? "code" : "memory", injection->tid);
}

static bool write_agent(struct residence *residence, const struct injection *injection,
                        uint64_t agent, struct error *err)
{
	const struct agent_config *config = &residence->config;
	size_t size;

	agent_image(&size);
	start_tables(residence);
	memcpy(residence->tables.data + CONFIG_AT, config, sizeof(*config));
	if (!memory_write(injection->memory, agent, residence->tables.data, size) ||
	    !memory_write(injection->memory, (uintptr_t)config->arena.header - sizeof(agent),
	                  &agent, sizeof(agent)))
		return error_set_errno(err, errno, "cannot write to thread %d", injection->tid);
	residence->tables_written = size;
	return true;
}

/* It is reserved under the arena's name and filled in from the end, so that whenever we are
 * killed, a later sonde can tell what is ours. */
static bool map_residence(struct residence *residence, struct injection *injection, int fd,
                          uint64_t arena_mask, struct error *err)
{
	struct agent_config *config = &residence->config;

	residence_lay_out(config, &residence->size, 0, arena_mask);
	int64_t start =
	        inject(injection, SYS_mmap, 0, config->size, PROT_NONE, MAP_SHARED, (uint64_t)fd);

	if (start < 0)
		return error_set_errno(
		        err, (int)-start,
		        "cannot reserve %zu MB in thread %d (see 'prlimit --as --memlock')",
		        (size_t)config->size / MB, injection->tid);
	uint64_t agent = residence_lay_out(config, &residence->size, (uint64_t)start, arena_mask);
	uint64_t arena = (uintptr_t)config->arena.header;

	config->cookie = map_hash(&agent, sizeof(agent), clock_now_ns()) | 1;
	if (map_over(injection, arena, config->start + config->size, PROT_READ | PROT_WRITE, fd,
	             err) &&
	    map_over(injection, agent, arena, PROT_READ | PROT_EXEC, -1, err) &&
	    write_agent(residence, injection, agent, err) &&
	    map_over(injection, config->start, agent, PROT_READ | PROT_WRITE, -1, err))
		residence->agent = agent;
	else
		inject(injection, SYS_munmap, config->start, config->size);
	return residence->agent;
}

bool residence_install(struct residence *residence, struct injection *injection,
                       struct shared_arena *shared, bool may_shrink, struct error *err)
{
	struct agent_config *config = &residence->config;
	bool frugal = pays_for_address_space(injection->tid);

	if (frugal && may_shrink)
		shared_arena_shrink(shared, small_arena_spare_bytes);
	residence->size = frugal ? small : roomy;
	int fd = delivery_open(injection, shared, may_shrink, err);

	if (fd < 0)
		return false;
	bool mapped = map_residence(residence, injection, fd, shared->arena.mask, err);

	inject(injection, SYS_close, (uint64_t)fd);
	if (!mapped) {
		config->size = 0;
		return false;
	}

	/* These may be refused. Huge pages would make sparse tables dense. */
	inject(injection, SYS_madvise, config->start, config->size, MADV_DONTDUMP);
	inject(injection, SYS_madvise, config->start, config->size, MADV_NOHUGEPAGE);
	struct slot overflow = {
	        .cookie = config->cookie, .self = config->slots, .mode = SLOT_OVERFLOW};

	return memory_write(injection->memory, config->slots, &overflow, sizeof(overflow)) ||
	       error_set_errno(err, errno, "cannot write to thread %d", injection->tid);
}

uint32_t residence_add(struct residence *residence, const void *bytes, size_t size)
{
	static const uint8_t padding[8];
	struct buffer *tables = &residence->tables;

	start_tables(residence);
	buffer_add(tables, padding, -tables_size(residence) % sizeof(padding));
	buffer_add(tables, bytes, size);
	return (uint32_t)(tables_size(residence) - size);
}

uint32_t residence_add_site(struct residence *residence, const struct site *site)
{
	size_t size = sizeof(*site) + site->consumer_count * sizeof(site->consumers[0]);
	uint64_t hash = map_hash(site, size, 0);
	size_t offset = (size_t)map_get(&residence->sites, hash);

	if (offset && offset + size <= tables_size(residence) &&
	    !memcmp(residence->tables.data + (offset - residence->tables_inherited), site, size))
		return (uint32_t)offset;
	offset = residence_add(residence, site, size);
	map_put(&residence->sites, hash, (void *)offset);
	return (uint32_t)offset;
}

bool residence_write(const struct residence *residence, const struct memory *memory, size_t records,
                     struct error *err)
{
	size_t room = residence->size.tables / 2;
	size_t from = residence->tables_written, to = tables_size(residence);

	if (to > room || (records + 1) * sizeof(struct journal_record) > room)
		return error_set(err,
		                 "the probes need more than the %zu MB set aside for them in the "
		                 "target; trace fewer functions",
		                 residence->size.tables / MB);
	return from == to ||
	       memory_write(memory, residence->agent + from,
	                    residence->tables.data + (from - residence->tables_inherited),
	                    to - from) ||
	       error_set_errno(err, errno, "cannot write to the target");
}

void residence_confirm(struct residence *residence)
{
	residence->tables_written = tables_size(residence);
}

bool residence_write_config(const struct residence *residence, const struct memory *memory,
                            size_t offset, size_t size)
{
	return residence->agent && memory_write(memory, residence->agent + CONFIG_AT + offset,
	                                        (const char *)&residence->config + offset, size);
}

void residence_fill_slot(const struct agent_config *config, struct slot *slot)
{
	slot->cookie = config->cookie;
	slot->quick_cookie = slot->mode == SLOT_ACTIVE && config->use_tsc ? slot->cookie : 0;
	slot->frame_bytes = (uint32_t)(config->frame_mask * sizeof(struct frame));
	slot->identity = (uint32_t)slot->tid | config->generation << 48;
	slot->bit_flip = machine_bit_flip();
}

uint64_t residence_take_slot(struct residence *residence, const struct memory *memory,
                             struct slot slot)
{
	struct agent_config *config = &residence->config;

	if (!slot.block)
		return config->slots;
	if (residence->vacant_slots.count)
		slot.self = residence->vacant_slots.items[--residence->vacant_slots.count];
	else if (residence->slots_used < residence->size.threads)
		slot.self = config->slots + (uint64_t)++residence->slots_used * SLOT_SIZE;
	else
		return config->slots;
	residence_fill_slot(config, &slot);
	memory_write(memory, slot.self, &slot, sizeof(slot));
	if (slot.self >= config->slots_end) {
		config->slots_end = slot.self + SLOT_SIZE;
		residence_update(residence, memory, slots_end);
	}
	return slot.self;
}

void residence_return_slot(struct residence *residence, const struct memory *memory, uint64_t slot)
{
	if (slot == residence->config.slots)
		return;
	memory_write(memory, slot + SLOT_OWN_TID, &(int32_t){0}, sizeof(int32_t));
	vec_push(&residence->vacant_slots, slot);
}

void residence_inherit(struct residence *child, const struct residence *parent)
{
	*child = (struct residence){.agent = parent->agent,
	                            .config = parent->config,
	                            .size = parent->size,
	                            .tables_inherited = parent->tables_written,
	                            .tables_written = parent->tables_written};
	child->config.slots_end = 0;
	child->config.generation++;
}

void residence_free(struct residence *residence)
{
	buffer_free(&residence->tables);
	map_free(&residence->sites);
	vec_free(&residence->vacant_slots);
	*residence = (struct residence){0};
}
