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
