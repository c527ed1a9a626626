/* The engine's hooks on each side of every system call instruction, and what they share with the
 * daemon: see engine/concerns/hooked_calls.h. Freestanding. */
#pragma once
#include <asm/unistd.h>
#include <linux/mman.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "agent/site.h"

struct hit;

enum {
	CALL_LIMIT = 512, /* calls with higher numbers have no probes */
	CALL_ARGUMENTS = 6,
	MEMORY_PATH_SIZE = sizeof("/proc/4194304/task/4194304/mem"),
};

struct call_set {
	uint64_t words[CALL_LIMIT / 64];
};

static inline void call_set_add(struct call_set *set, uint64_t number)
{
	set->words[number / 64] |= UINT64_C(1) << number % 64;
}

static inline bool call_set_has(const struct call_set *set, uint64_t number)
{
	return number < CALL_LIMIT && set->words[number / 64] >> number % 64 & 1;
}

/* The calls that a consumer cannot serve, and for which the thread must stop. */
struct stopped_calls {
	struct call_set always;
	struct call_set if_confined; /* it serves these by system calls of its own */
};

/* In the agent's config. */
struct call_listeners {
	struct {
		uint32_t kind;
		uint32_t instance; /* as in struct site_consumer; 0 ends the list */
	} list[INSTANCE_SLOTS];
	struct stopped_calls stopped;
};

/* A hook's id has its role in the top bits, and below them the signed distance from its site to the
 * end of the system call instruction. */
enum call_hook {
	CALL_HOOK_BEFORE = 1,
	CALL_HOOK_STOPPING, /* before an instruction that has no hook after it, and needs one */
	CALL_HOOK_AFTER,
	CALL_HOOK_SHIFT = 28,
};

static inline uint32_t call_hook_id(enum call_hook role, uint64_t site, uint64_t after)
{
	return (uint32_t)role << CALL_HOOK_SHIFT |
	       (uint32_t)(after - site) % (1U << CALL_HOOK_SHIFT);
}

static inline uint64_t call_hook_after(uint32_t id, uint64_t site)
{
	int32_t distance = (int32_t)(id << (32 - CALL_HOOK_SHIFT)) >> (32 - CALL_HOOK_SHIFT);

	return site + (uint64_t)(int64_t)distance;
}

static inline bool consumer_is_call_hook(const struct consumer *consumer)
{
	uint32_t role = consumer->id >> CALL_HOOK_SHIFT;

	return consumer->kind == CONSUMER_ENGINE && consumer->moment == ON_INSTRUCTION &&
	       role >= CALL_HOOK_BEFORE && role <= CALL_HOOK_AFTER;
}

/* Whether a call can give the process code that it did not have. */
static inline bool call_may_add_code(uint64_t number, uint64_t first, uint64_t third)
{
	enum {
		SHARED_CODE = 0100000,     /* SHM_EXEC */
		READABLE_CODE = 0x0400000, /* READ_IMPLIES_EXEC */
	};

	if (number == __NR_mmap || number == __NR_mprotect || number == __NR_pkey_mprotect)
		return third & PROT_EXEC;
	return (number == __NR_shmat && (third & SHARED_CODE)) ||
	       (number == __NR_personality && (uint32_t)first != UINT32_MAX &&
	        (first & READABLE_CODE));
}

/* The address of the path that a call opens for writing, or 0. */
static inline uint64_t call_path_to_write(uint64_t number, uint64_t first, uint64_t second,
                                          uint64_t third)
{
	enum {
		WRITES = 3 /* O_WRONLY | O_RDWR */
	};

	if (number == __NR_open)
		return second & WRITES ? first : 0;
	return number == __NR_openat && (third & WRITES) ? second : 0;
}

/* Whether the bytes begin with a path like /proc/self/mem, through which code can be rewritten. */
static inline bool path_is_of_memory(const char *path, size_t size)
{
	static const char start[] = "/proc/", end[] = "/mem";
	size_t length = 0;

	while (length < size && path[length])
		length++;
	return length < size && length > sizeof(start) + sizeof(end) - 2 &&
	       !__builtin_memcmp(path, start, sizeof(start) - 1) &&
	       !__builtin_memcmp(path + length - (sizeof(end) - 1), end, sizeof(end) - 1);
}

/* The work of a hook. If it is true, the listeners are to be told: it has set their moment and id
 * in *event, and the pc in the registers to where a stop would show it. */
bool system_calls_pass(struct hit *hit, uint32_t id, struct consumer *event);
