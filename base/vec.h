/* Growable arrays. A zeroed vector is empty; growing one invalidates pointers into it.
 * The macros evaluate their vector argument more than once. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define VEC(type)                                                                                  \
	struct {                                                                                   \
		type *items;                                                                       \
		size_t count, capacity;                                                            \
	}

/* Returns items with room for `wanted` of them. For the macros below. */
void *vec_grow(void *items, size_t *capacity, size_t wanted, size_t item_size)
        __attribute__((returns_nonnull));

#define vec_item_size(v) sizeof(__typeof__((v)->items[0]))

#define vec_reserve(v, wanted)                                                                     \
	((v)->items = vec_grow((v)->items, &(v)->capacity, (wanted), vec_item_size(v)))

#define vec_push(v, ...)                                                                           \
	do {                                                                                       \
		__typeof__((v)->items[0]) pushed_ = __VA_ARGS__;                                   \
		vec_reserve(v, (v)->count + 1);                                                    \
		(v)->items[(v)->count++] = pushed_;                                                \
	} while (0)

/* Removes item i by moving the last one into its place. */
#define vec_swap_remove(v, i) ((v)->items[i] = (v)->items[(v)->count - 1], (v)->count--)

/* The same for the first item that equals value, if there is one. */
#define vec_remove_value(v, value)                                                                 \
	do {                                                                                       \
		size_t at_ = 0;                                                                    \
		while (at_ < (v)->count && (v)->items[at_] != (value))                             \
			at_++;                                                                     \
		if (at_ < (v)->count)                                                              \
			vec_swap_remove(v, at_);                                                   \
	} while (0)

#define vec_last(v) (&(v)->items[(v)->count - 1])

#define vec_sort(v, compare)                                                                       \
	((v)->count ? qsort((v)->items, (v)->count, vec_item_size(v), compare) : (void)0)

#define vec_free(v) (free((v)->items), (v)->items = NULL, (v)->count = (v)->capacity = 0)

/* Gives a vector that was copied by assignment items of its own. */
#define vec_unshare(v)                                                                             \
	((v)->capacity = (v)->count,                                                               \
	 (v)->items = vec_duplicate((v)->items, (v)->count * vec_item_size(v)))
void *vec_duplicate(const void *items, size_t size);

/* Declares `item` as a pointer to each item in turn. The body must not grow the vector. */
#define vec_foreach(item, v)                                                                       \
	for (__typeof__((v)->items + 0) item = (v)->items; item && item < (v)->items + (v)->count; \
	     item++)

/* For vec_floor. */
void *vec_search(const void *items, size_t count, size_t item_size, size_t key_offset,
                 uint64_t key);

/* In a vector sorted by a uint64_t field: the last item whose field is at most key, or NULL. */
#define vec_floor(v, field, key)                                                                   \
	((__typeof__((v)->items))vec_search((v)->items, (v)->count, vec_item_size(v),              \
	                                    offsetof(__typeof__((v)->items[0]), field), key))

typedef VEC(const char *) word_vec; /* the strings are borrowed */
typedef VEC(uint64_t) address_vec;

/* A comparison for vec_sort, of addresses or of items that start with an address. */
int address_compare(const void *left, const void *right);

/* For a vector of pointers that need only free(). */
#define vec_free_with_items(v)                                                                     \
	do {                                                                                       \
		vec_foreach (item_, v)                                                             \
			free(*item_);                                                              \
		vec_free(v);                                                                       \
	} while (0)
