/* A ring in the arena, in which the agent notes every slow call without waiting for the daemon.
 * Freestanding. The target can write anything in it. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum {
	SLOW_LOG_ENTRIES = 8192,
	SLOW_LOG_CHOSEN = 16,
};

/* Where a call has run. */
enum slow_call_place {
	SLOW_CALL_ON_THREAD,
	SLOW_CALL_ON_GOROUTINE,
	SLOW_CALL_WANDERED, /* a coroutine's: the thread was not always on it */
};

struct slow_log_entry {
	uint64_t number; /* from 1 up; it is 0 while the rest is being written */
	uint64_t started_ticks, ended_ticks, duration_ns;
	uint64_t goroutine; /* the address of its record */
	int32_t pid, tid;
	uint32_t function, place;
};

/* SLOW_LOG_ENTRIES entries follow it. */
struct slow_log {
	/* Where there is no threshold for every function, these have one each. */
	uint64_t chosen_count;
	struct slow_log_choice {
		uint64_t function, threshold_ns;
	} chosen[SLOW_LOG_CHOSEN];

	uint64_t padding[8]; /* the count is written far more often than the rest */
	uint64_t count;      /* of the entries that were ever begun */
};

#define SLOW_LOG_SIZE (sizeof(struct slow_log) + SLOW_LOG_ENTRIES * sizeof(struct slow_log_entry))

/* The offset of an entry from the log. */
static inline uint64_t slow_log_entry_at(uint64_t index)
{
	return sizeof(struct slow_log) + index % SLOW_LOG_ENTRIES * sizeof(struct slow_log_entry);
}

/* 0 if the function is not among the chosen. */
static inline uint64_t slow_log_threshold_ns(const struct slow_log *log, uint32_t function)
{
	uint64_t count = log->chosen_count;

	for (size_t i = 0; i < count && i < SLOW_LOG_CHOSEN; i++)
		if (log->chosen[i].function == function)
			return log->chosen[i].threshold_ns;
	return 0;
}

static inline void slow_log_write(struct slow_log_entry *entry, uint64_t index,
                                  struct slow_log_entry call)
{
	__atomic_store_n(&entry->number, 0, __ATOMIC_RELAXED);
	__atomic_thread_fence(__ATOMIC_RELEASE);
	call.number = 0;
	*entry = call;
	__atomic_store_n(&entry->number, index + 1, __ATOMIC_RELEASE);
}
