#include "analyses/locks/conditions.h"

#include "agent/consumers/locks_futex.h"
#include "engine/analysis.h"
#include "engine/tracee_stack.h"

enum {
	WORD = sizeof(uint64_t),
	FRAME_WORDS_MAX = 128,
	CONDITION_SIZE = 48,

	/* Offsets in musl's condition variable, and in the record that each waiter links to it. */
	MUSL_SHARED_FUTEX = 8,
	MUSL_HEAD = 8,
	MUSL_TAIL = 40,
	MUSL_PREVIOUS = 0,
	MUSL_NEXT = 8,
	MUSL_WAITER_FUTEX = 20,
	MUSL_LINKS_FOLLOWED = 64,
};

struct frames {
	uint64_t start, words[FRAME_WORDS_MAX];
	size_t count;
};

static bool has_word(const struct frames *frames, uint64_t word)
{
	for (size_t i = 0; i < frames->count; i++)
		if (frames->words[i] == word)
			return true;
	return false;
}

/* For a cancellation, glibc keeps a record whose second and third words are the two arguments, and
 * a pointer to that record. A thread that has been woken sleeps on the mutex. */
static struct condition_wait find_in_glibc(const struct frames *frames, uint64_t futex)
{
	for (size_t i = 0; i + 2 < frames->count; i++) {
		struct condition_wait wait = {frames->words[i + 1], frames->words[i + 2]};

		if (wait.condition && wait.mutex && (wait.condition | wait.mutex) % WORD == 0 &&
		    (futex - wait.condition < CONDITION_SIZE || futex == wait.mutex) &&
		    has_word(frames, frames->start + i * WORD))
			return wait;
	}
	return (struct condition_wait){0};
}

static bool read_word(struct tracee *tracee, uint64_t address, uint64_t *word)
{
	return tracee_read(tracee, address, word, WORD) == WORD;
}

/* The last waiter that way, or 0 if there are too many to follow. */
static uint64_t end_of_queue(struct tracee *tracee, uint64_t waiter, size_t link)
{
	uint64_t next;

	for (int i = 0; i < MUSL_LINKS_FOLLOWED && read_word(tracee, waiter + link, &next); i++) {
		if (!next)
			return waiter;
		waiter = next;
	}
	return 0;
}

static bool points_to_end(struct tracee *tracee, uint64_t field, uint64_t end, size_t link)
{
	uint64_t waiter, beyond;

	if (!read_word(tracee, field, &waiter))
		return false;
	return end ? waiter == end : read_word(tracee, waiter + link, &beyond) && !beyond;
}

/* A waiter of musl's sleeps on a record in its own stack, which is in the condition's queue. Some
 * register or saved word still points to the condition, whose first word is 0 unless it is shared
 * between processes. */
static uint64_t find_in_musl(struct tracee *tracee, const struct frames *frames,
                             const struct futex_call *futex,
                             const struct unwind_registers *registers)
{
	if (!futex->is_private)
		return futex->address - MUSL_SHARED_FUTEX;
	uint64_t head = end_of_queue(tracee, futex->address - MUSL_WAITER_FUTEX, MUSL_PREVIOUS);
	uint64_t tail = end_of_queue(tracee, futex->address - MUSL_WAITER_FUTEX, MUSL_NEXT);

	for (size_t i = 0; i < frames->count + REGISTER_GENERAL_COUNT; i++) {
		uint64_t at =
		        i < frames->count ? frames->words[i] : registers->value[i - frames->count];
		uint64_t first;

		if (at - frames->start >= frames->count * WORD && read_word(tracee, at, &first) &&
		    !first && points_to_end(tracee, at + MUSL_HEAD, head, MUSL_PREVIOUS) &&
		    points_to_end(tracee, at + MUSL_TAIL, tail, MUSL_NEXT))
			return at;
	}
	return 0;
}

struct condition_wait condition_wait_find(struct tracee *tracee, enum lock_library library,
                                          const struct futex_call *futex,
                                          const struct unwind_registers *registers,
                                          uint64_t caller_sp)
{
	struct frames frames = {.start = registers->value[REGISTER_SP]};
	size_t size = MIN_OF(caller_sp - frames.start, sizeof(frames.words));

	frames.count = tracee_read(tracee, frames.start, frames.words, size) / WORD;
	if (library == LIBRARY_MUSL)
		return (struct condition_wait){find_in_musl(tracee, &frames, futex, registers), 0};
	return find_in_glibc(&frames, futex->address);
}
