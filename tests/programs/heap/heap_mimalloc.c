/* Uses mimalloc's own functions, and prints what heap_shapes.c prints. */
#include "check.h"

void *mi_zalloc(size_t size);
void *mi_mallocn(size_t count, size_t size);
void *mi_malloc_aligned(size_t size, size_t alignment);
void *mi_recalloc(void *block, size_t count, size_t size);
void *mi_reallocf(void *block, size_t size);
void *mi_heap_new(void);
void *mi_heap_calloc(void *heap, size_t count, size_t size);
void *mi_heap_realloc(void *heap, void *block, size_t size);
void mi_free_size(void *block, size_t size);

TRACED static void own_names(void)
{
	CHECK(mi_recalloc(mi_zalloc(100), 10, 20) && mi_malloc_aligned(300, 4096));
	mi_free_size(mi_mallocn(10, 40), 400);
	CHECK(!mi_reallocf(mi_zalloc(500), SIZE_MAX - 100));
	printf("own_names 5 1500 2 500\n");
}

TRACED static void own_heap(void *heap)
{
	CHECK(mi_heap_realloc(heap, mi_heap_calloc(heap, 3, 50), 6000));
	printf("own_heap 2 6150 1 6000\n");
}

/* The second argument is where a size would be. */
TRACED static void *new_heap(void)
{
	void *(*volatile make)(long, long) = (void *(*)(long, long))(void (*)(void))mi_heap_new;
	void *heap = make(0, 1L << 30);

	CHECK(heap);
	return heap;
}

int main(void)
{
	setbuf(stdout, NULL); /* so that printf allocates nothing */
	own_names();
	own_heap(new_heap());
	return 0;
}
