/* The four functions that a compiler may call even in freestanding code. */
#include <stddef.h>
#include <stdint.h>

void *memcpy(void *out, const void *in, size_t size);
void *memmove(void *out, const void *in, size_t size);
void *memset(void *out, int byte, size_t size);
int memcmp(const void *a, const void *b, size_t size);

typedef uint64_t word __attribute__((aligned(1), may_alias));

void *memcpy(void *out, const void *in, size_t size)
{
	size_t i = 0;

	for (; i + sizeof(word) <= size; i += sizeof(word))
		*(word *)((char *)out + i) = *(const word *)((const char *)in + i);
	for (; i < size; i++)
		((char *)out)[i] = ((const char *)in)[i];
	return out;
}

void *memmove(void *out, const void *in, size_t size)
{
	if ((uintptr_t)out - (uintptr_t)in >= size)
		return memcpy(out, in, size);
	while (size--)
		((char *)out)[size] = ((const char *)in)[size];
	return out;
}

void *memset(void *out, int byte, size_t size)
{
	size_t i = 0;

	for (; i + sizeof(word) <= size; i += sizeof(word))
		*(word *)((char *)out + i) = (uint8_t)byte * UINT64_C(0x0101010101010101);
	for (; i < size; i++)
		((char *)out)[i] = (char)byte;
	return out;
}

int memcmp(const void *a, const void *b, size_t size)
{
	for (const uint8_t *left = a, *right = b; size; size--, left++, right++)
		if (*left != *right)
			return *left - *right;
	return 0;
}
