#include "base/vec.h"

#include "base/macros.h"
#include "base/mem.h"

void *vec_grow(void *items, size_t *capacity, size_t wanted, size_t item_size)
{
	if (items && wanted <= *capacity)
		return items;
	*capacity = MAX_OF(wanted, *capacity * 2 + 4);
	return mem_resize(items, *capacity, item_size);
}

void *vec_search(const void *items, size_t count, size_t item_size, size_t key_offset, uint64_t key)
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (*(const uint64_t *)((const char *)items + middle * item_size + key_offset) <=
		    key)
			low = middle + 1;
		else
			high = middle;
	}
	return low ? (char *)items + (low - 1) * item_size : NULL;
}

void *vec_duplicate(const void *items, size_t size)
{
	return size ? mem_dup(items, size) : NULL;
}

int address_compare(const void *left, const void *right)
{
	return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}
