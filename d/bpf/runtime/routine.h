/* What all the compiled routines start from.
 *
 * A routine is not static and takes only numbers, so that the verifier goes through it once however
 * often it is called. Its first argument is its worker's offset. After a fault it returns with the
 * worker's `fault` set. At most eight calls may be nested, steps of loops included, and four of
 * them are used up above a routine that a clause calls. */
#pragma once
#include "base/macros.h"
#include "d/bpf/runtime/state.h"
#include "kernel/programs/scope.h"

#define ROUTINE __noinline uint64_t
#define INLINE static __always_inline
#define FAILED UINT64_MAX /* in place of a length */
#define MANY_TRIES (1 << 20)

/* For a word that another processor may be changing. */
#define SHARED(place) (*(volatile __typeof__(place) *)&(place))

KERNEL_SETTINGS(struct kernel_layout, layout);

/* The daemon gives it its size, and has each mention of it stand for the address of its value. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(key_size, sizeof(uint32_t));
	__uint(value_size, sizeof(uint64_t));
	__uint(max_entries, 1);
	__uint(map_flags, BPF_F_MMAPABLE);
} memory SEC(".maps");

/* The compiler must not drop a mask that it knows to be idle, since the verifier does not know. */
INLINE uint64_t masked(uint64_t value, uint64_t mask)
{
	barrier_var(value);
	value &= mask;
	barrier_var(value);
	return value;
}

INLINE void *memory_at(uint64_t offset, uint64_t mask)
{
	uint8_t *start = (uint8_t *)&memory;

	__asm__("" : "+r"(start));
	return start + masked(offset, mask);
}

INLINE void *at(uint64_t offset)
{
	return memory_at(offset, layout.mask);
}

/* An atomic instruction needs an address that the verifier knows to be aligned. */
INLINE void *aligned_at(uint64_t offset)
{
	return memory_at(offset, layout.mask & ~UINT64_C(7));
}

INLINE uint8_t *byte_at(uint64_t offset)
{
	return at(offset);
}

INLINE uint64_t *word_at(uint64_t offset)
{
	return at(offset);
}

INLINE struct kernel_worker *worker_at(uint64_t worker)
{
	return aligned_at(worker);
}

/* The offset of what struct vm_program places in a worker. */
INLINE uint64_t in_worker(const struct kernel_worker *w, uint64_t offset)
{
	return w->offset + offsetof(struct kernel_worker, common) + offset;
}

#define OFFSET_OF(w, member) ((w)->offset + offsetof(struct kernel_worker, member))

INLINE uint64_t temporary_at(const struct kernel_worker *w, uint64_t temporary)
{
	return in_worker(w, layout.program.temporaries) + temporary;
}

INLINE uint64_t fail(struct kernel_worker *w, enum vm_fault fault, uint64_t value)
{
	w->fault = KERNEL_FAULTED | fault;
	w->fault_value = value;
	return 0;
}

INLINE uint32_t bounded_size(uint64_t size)
{
	return masked(size, layout.size_mask);
}

INLINE void move(uint64_t to, uint64_t from, uint64_t size)
{
	bpf_probe_read_kernel(at(to), bounded_size(size), at(from));
}

/* A read that fails leaves zeros. */
INLINE void zero(uint64_t to, uint64_t size)
{
	bpf_probe_read_kernel(at(to), bounded_size(size), NULL);
}

/* A mask for the first bytes of a word, fewer than eight. */
INLINE uint64_t first_bytes(uint64_t count)
{
	return (UINT64_C(1) << 8 * count) - 1;
}

/* Defines one round of a loop. It has `w` and `round`, and returns true to end the loop. */
#define STEP(name)                                                                                 \
	INLINE bool name##_once(struct kernel_worker *w, uint64_t round);                          \
	static long name(uint32_t round, struct kernel_worker **w)                                 \
	{                                                                                          \
		return (long)masked(name##_once(*w, round), 1);                                    \
	}                                                                                          \
	INLINE bool name##_once(struct kernel_worker *w, uint64_t round)

INLINE void repeat(struct kernel_worker *w, uint64_t rounds, void *step)
{
	bpf_loop(rounds, step, &w, 0);
}

STEP(compare_word)
{
	if (*word_at(w->loops.comparing.left + 8 * round) !=
	    *word_at(w->loops.comparing.right + 8 * round))
		return true;
	w->loops.comparing.same++;
	return false;
}

/* How many words at the start of the two are alike. */
ROUTINE count_same_words(uint64_t worker, uint64_t left, uint64_t right, uint64_t words)
{
	struct kernel_worker *w = worker_at(worker);

	w->loops.comparing.left = left;
	w->loops.comparing.right = right;
	w->loops.comparing.same = 0;
	repeat(w, words, compare_word);
	return w->loops.comparing.same;
}

STEP(hash_word)
{
	uint64_t hash = (w->loops.hashing.hash ^ *word_at(w->loops.hashing.key + 8 * round)) *
	                UINT64_C(0x9e3779b97f4a7c15);

	w->loops.hashing.hash = hash ^ hash >> 32;
	return false;
}

INLINE uint64_t hash_key(struct kernel_worker *w, uint64_t key, uint64_t size, uint64_t seed)
{
	w->loops.hashing.key = key;
	w->loops.hashing.hash = seed;
	repeat(w, size / 8, hash_word);
	return w->loops.hashing.hash * UINT64_C(0xbf58476d1ce4e5b9) >> 32;
}
