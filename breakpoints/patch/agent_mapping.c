#include "breakpoints/patch/agent_mapping.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "agent/machine.h"
#include "agent/reading/unmaps.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/patch/agent_image.h"
#include "breakpoints/patch/delivery.h"
#include "tracer/inject.h"
#include "tracer/proc/files.h"
#include "tracer/proc/status.h"

#define MB ((size_t)1 << 20)

/* These are amounts of address space, and only what is touched costs memory. The small one is for
 * targets that are charged for address space too. Half of the tables is the journal. */
static const struct agent_mapping_size roomy = {
        .threads = 8192, .frames = 1 << 20, .tables = 64 * MB};
static const struct agent_mapping_size small = {
        .threads = 128, .frames = 1 << 13, .tables = 4 * MB};
static const uint64_t roomy_needs_bytes = 8192 * MB, small_arena_spare_bytes = 4 * MB;

static uint64_t take(uint64_t *at, uint64_t size)
{
	uint64_t start = *at;

	*at += ALIGN_UP(size, page_size());
	return start;
}

uint64_t agent_mapping_lay_out(struct agent_config *config, const struct agent_mapping_size *size,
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
	config->unmaps = (void *)take(&at, sizeof(struct unmaps));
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
	char mode[8];

	proc_read((struct proc_path){"/proc/sys/vm/overcommit_memory"}, mode, sizeof(mode));
	return mode[0] == '2';
}

static bool pays_for_address_space(pid_t tid)
{
	struct status status = {0};

	status_read(tid, &status);
	return status.locked_bytes || overcommit_is_strict() ||
	       status_limit(tid, RLIMIT_AS) < status.size_bytes + roomy_needs_bytes ||
	       status_limit(tid, RLIMIT_DATA) < status.data_bytes + roomy_needs_bytes;
}

bool agent_mapping_is_limited(pid_t tid)
{
	struct status status = {0};

	status_read(tid, &status);
	return status.locked_bytes || status_limit(tid, RLIMIT_AS) != UINT64_MAX;
}

static void start_tables(struct agent_mapping *agent_mapping)
{
	size_t size;
	const uint8_t *image = agent_image(&size);

	if (!agent_mapping->tables.size && !agent_mapping->tables_inherited)
		buffer_add(&agent_mapping->tables, image, size);
}

static size_t tables_size(const struct agent_mapping *agent_mapping)
{
	return agent_mapping->tables_inherited + agent_mapping->tables.size;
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

static bool write_agent(struct agent_mapping *agent_mapping, const struct injection *injection,
                        uint64_t agent, struct error *err)
{
	const struct agent_config *config = &agent_mapping->config;
	size_t size;

	agent_image(&size);
	start_tables(agent_mapping);
	memcpy(agent_mapping->tables.data + CONFIG_AT, config, sizeof(*config));
	if (!memory_write(injection->memory, agent, agent_mapping->tables.data, size) ||
	    !memory_write(injection->memory, (uintptr_t)config->arena.header - sizeof(agent),
	                  &agent, sizeof(agent)))
		return error_set_errno(err, errno, "cannot write to thread %d", injection->tid);
	agent_mapping->tables_written = size;
	return true;
}

/* The space is reserved by mapping the arena's file, which gives it a name, and is then filled in
 * from its end. So whenever we are killed, a later sonde can tell what is ours. */
static bool map_agent(struct agent_mapping *agent_mapping, struct injection *injection, int fd,
                      uint64_t arena_mask, struct error *err)
{
	struct agent_config *config = &agent_mapping->config;

	agent_mapping_lay_out(config, &agent_mapping->size, 0, arena_mask);
	int64_t start =
	        inject(injection, SYS_mmap, 0, config->size, PROT_NONE, MAP_SHARED, (uint64_t)fd);

	if (start < 0)
		return error_set_errno(
		        err, (int)-start,
		        "cannot reserve %zu MB in thread %d (see 'prlimit --as --memlock')",
		        (size_t)config->size / MB, injection->tid);
	uint64_t agent =
	        agent_mapping_lay_out(config, &agent_mapping->size, (uint64_t)start, arena_mask);
	uint64_t arena = (uintptr_t)config->arena.header;

	config->cookie = map_hash(&agent, sizeof(agent), clock_now_ns()) | 1;
	if (map_over(injection, arena, config->start + config->size, PROT_READ | PROT_WRITE, fd,
	             err) &&
	    map_over(injection, agent, arena, PROT_READ | PROT_EXEC, -1, err) &&
	    write_agent(agent_mapping, injection, agent, err) &&
	    map_over(injection, config->start, agent, PROT_READ | PROT_WRITE, -1, err))
		agent_mapping->agent = agent;
	else
		inject(injection, SYS_munmap, config->start, config->size);
	return agent_mapping->agent;
}

bool agent_mapping_install(struct agent_mapping *agent_mapping, struct injection *injection,
                           struct shared_arena *shared, bool may_shrink, struct error *err)
{
	struct agent_config *config = &agent_mapping->config;
	bool frugal = pays_for_address_space(injection->tid);

	if (frugal && may_shrink)
		shared_arena_shrink(shared, small_arena_spare_bytes);
	if (frugal && shared_arena_is_wide(shared) && agent_mapping_is_limited(injection->tid))
		return error_set(
		        err,
		        "thread %d has locked memory or a limit on its address space, and "
		        "this daemon's figures would take too much of it; trace its process "
		        "with a command of its own",
		        injection->tid);
	agent_mapping->size = frugal ? small : roomy;
	int fd = delivery_open(injection, shared, may_shrink, err);

	if (fd < 0)
		return false;
	bool mapped = map_agent(agent_mapping, injection, fd, shared->arena.mask, err);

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

uint32_t agent_mapping_add(struct agent_mapping *agent_mapping, const void *bytes, size_t size)
{
	static const uint8_t padding[8];
	struct buffer *tables = &agent_mapping->tables;

	start_tables(agent_mapping);
	buffer_add(tables, padding, -tables_size(agent_mapping) % sizeof(padding));
	buffer_add(tables, bytes, size);
	return (uint32_t)(tables_size(agent_mapping) - size);
}

static uint32_t find_instance(const struct agent_mapping *agent_mapping, uint32_t id)
{
	uint64_t known = agent_mapping->instances[id % INSTANCE_SLOTS];

	return (uint32_t)known == id ? (uint32_t)(known >> 32) : 0;
}

uint32_t agent_mapping_written_instance(const struct agent_mapping *agent_mapping, uint32_t id)
{
	uint32_t offset = find_instance(agent_mapping, id);

	return offset < agent_mapping->tables_written ? offset : 0;
}

void agent_mapping_add_instance(struct agent_mapping *agent_mapping,
                                const struct instance *instance, const void *constants, size_t size)
{
	if (find_instance(agent_mapping, instance->id))
		return;
	uint64_t offset = agent_mapping_add(agent_mapping, instance, sizeof(*instance));

	buffer_add(&agent_mapping->tables, constants, size);
	agent_mapping->instances[instance->id % INSTANCE_SLOTS] = offset << 32 | instance->id;
}

static void link_instances(const struct agent_mapping *agent_mapping, struct site *site)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < site->consumer_count; i++) {
		struct site_consumer consumer = site->consumers[i];

		consumer.instance = find_instance(agent_mapping, consumer.instance);
		if (consumer.instance || consumer.wanted.kind == CONSUMER_ENGINE)
			site->consumers[kept++] = consumer;
		else
			site->flags &= (uint16_t)~SITE_FRAMELESS;
	}
	site->consumer_count = kept;
}

uint32_t agent_mapping_add_site(struct agent_mapping *agent_mapping, struct site *site)
{
	link_instances(agent_mapping, site);
	size_t size = site_size(site);
	uint64_t hash = map_hash(site, size, 0);
	size_t offset = (size_t)map_get(&agent_mapping->sites, hash);

	if (offset && offset + size <= tables_size(agent_mapping) &&
	    !memcmp(agent_mapping->tables.data + (offset - agent_mapping->tables_inherited), site,
	            size))
		return (uint32_t)offset;
	offset = agent_mapping_add(agent_mapping, site, size);
	map_put(&agent_mapping->sites, hash, (void *)offset);
	return (uint32_t)offset;
}

bool agent_mapping_write(const struct agent_mapping *agent_mapping, const struct memory *memory,
                         size_t records, struct error *err)
{
	size_t room = agent_mapping->size.tables / 2;
	size_t from = agent_mapping->tables_written, to = tables_size(agent_mapping);

	if (to > room || (records + 1) * sizeof(struct journal_record) > room)
		return error_set(err,
		                 "the probes need more than the %zu MB set aside for them in the "
		                 "target; trace fewer functions",
		                 agent_mapping->size.tables / MB);
	return from == to ||
	       memory_write(memory, agent_mapping->agent + from,
	                    agent_mapping->tables.data + (from - agent_mapping->tables_inherited),
	                    to - from) ||
	       error_set_errno(err, errno, "cannot write to the target");
}

void agent_mapping_confirm(struct agent_mapping *agent_mapping)
{
	agent_mapping->tables_written = tables_size(agent_mapping);
}

bool agent_mapping_write_config(const struct agent_mapping *agent_mapping,
                                const struct memory *memory, size_t offset, size_t size)
{
	return agent_mapping->agent &&
	       memory_write(memory, agent_mapping->agent + CONFIG_AT + offset,
	                    (const char *)&agent_mapping->config + offset, size);
}

void agent_mapping_fill_slot(const struct agent_config *config, struct slot *slot)
{
	slot->cookie = config->cookie;
	slot->quick_cookie = slot->mode == SLOT_ACTIVE && config->use_counter ? slot->cookie : 0;
	slot->frame_bytes = (uint32_t)(config->frame_mask * sizeof(struct frame));
	slot->identity = (uint32_t)slot->tid | config->generation << 48;
	slot->bit_flip = machine_bit_flip();
}

/* Keeps a later thread that has the same id from finding the slot that was returned last. */
static void clear_last_vacant(struct agent_mapping *agent_mapping, const struct memory *memory)
{
	if (agent_mapping->last_vacant_has_tid)
		memory_write(memory,
		             *vec_last(&agent_mapping->vacant_slots) +
		                     offsetof(struct slot, own_tid),
		             &(int32_t){0}, sizeof(int32_t));
	agent_mapping->last_vacant_has_tid = false;
}

uint64_t agent_mapping_take_slot(struct agent_mapping *agent_mapping, const struct memory *memory,
                                 struct slot slot)
{
	struct agent_config *config = &agent_mapping->config;

	if (!slot.block) {
		clear_last_vacant(agent_mapping, memory);
		return config->slots;
	}
	agent_mapping->last_vacant_has_tid = false;
	if (agent_mapping->vacant_slots.count)
		slot.self = agent_mapping->vacant_slots.items[--agent_mapping->vacant_slots.count];
	else if (agent_mapping->slots_used < agent_mapping->size.threads)
		slot.self = config->slots + (uint64_t)++agent_mapping->slots_used * SLOT_SIZE;
	else
		return config->slots;
	agent_mapping_fill_slot(config, &slot);
	memory_write(memory, slot.self, &slot, sizeof(slot));
	if (slot.self >= config->slots_end) {
		config->slots_end = slot.self + SLOT_SIZE;
		agent_mapping_update(agent_mapping, memory, slots_end);
	}
	return slot.self;
}

void agent_mapping_return_slot(struct agent_mapping *agent_mapping, const struct memory *memory,
                               uint64_t slot)
{
	if (slot == agent_mapping->config.slots)
		return;
	clear_last_vacant(agent_mapping, memory);
	vec_push(&agent_mapping->vacant_slots, slot);
	agent_mapping->last_vacant_has_tid = true;
}

void agent_mapping_inherit(struct agent_mapping *child, const struct agent_mapping *parent)
{
	*child = (struct agent_mapping){.agent = parent->agent,
	                                .config = parent->config,
	                                .size = parent->size,
	                                .tables_inherited = parent->tables_written,
	                                .tables_written = parent->tables_written};
	for (size_t slot = 0; slot < INSTANCE_SLOTS; slot++) {
		uint64_t known = __atomic_load_n(&parent->instances[slot], __ATOMIC_RELAXED);

		child->instances[slot] = known >> 32 < child->tables_written ? known : 0;
	}
	child->config.slots_end = 0;
	child->config.generation++;
}

void agent_mapping_free(struct agent_mapping *agent_mapping)
{
	buffer_free(&agent_mapping->tables);
	map_free(&agent_mapping->sites);
	vec_free(&agent_mapping->vacant_slots);
	*agent_mapping = (struct agent_mapping){0};
}
