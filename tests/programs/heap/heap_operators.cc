// Uses each form of new and delete, and prints what heap_shapes.c prints.
#include "check.h"

#include <new>
#include <vector>

constexpr int ROUNDS = 100;
constexpr std::align_val_t LINE{64};

#define HALF_KEPT(name, size, allocation, deletion)                                                \
	extern "C" TRACED void name()                                                              \
	{                                                                                          \
		for (int i = 0; i < ROUNDS; i++) {                                                 \
			void *block = allocation;                                                  \
			KEEP(block);                                                               \
			if (i % 2)                                                                 \
				deletion;                                                          \
		}                                                                                  \
		printf(#name " %d %d %d %d\n", ROUNDS, ROUNDS *size, ROUNDS / 2,                   \
		       ROUNDS / 2 * size);                                                         \
	}

HALF_KEPT(single, 10, operator new(10), operator delete(block))
HALF_KEPT(array, 20, operator new[](20), operator delete[](block))
HALF_KEPT(sized, 30, operator new(30), operator delete(block, 30))
HALF_KEPT(sized_array, 40, operator new[](40), operator delete[](block, 40))
HALF_KEPT(quiet, 50, operator new(50, std::nothrow), operator delete(block, std::nothrow))
HALF_KEPT(quiet_array, 60, operator new[](60, std::nothrow), operator delete[](block, std::nothrow))
HALF_KEPT(aligned, 70, operator new(70, LINE), operator delete(block, LINE))
HALF_KEPT(aligned_array, 80, operator new[](80, LINE), operator delete[](block, 80, LINE))
HALF_KEPT(aligned_quiet, 90, operator new(90, LINE, std::nothrow), operator delete(block, LINE))

// A call that an exception leaves must not hide the ones after it.
extern "C" TRACED void thrown()
{
	for (int i = 0; i < ROUNDS; i++) {
		try {
			size_t size = i % 2 ? 128 : SIZE_MAX / 4;
			void *block = operator new(size, LINE);
			KEEP(block);
		} catch (const std::bad_alloc &) {
			CHECK(i % 2 == 0);
		}
	}
}

extern "C" TRACED void contained()
{
	auto *numbers = new std::vector<long>(1000);
	KEEP(numbers);
	printf("contained 2 %zu 2 %zu\n", 8000 + sizeof *numbers, 8000 + sizeof *numbers);
}

int main(int, char **argv)
{
	setbuf(stdout, NULL); /* so that printf allocates nothing */
	if (has_argument(argv, "throw"))
		thrown();
	for (auto function : {single, array, sized, sized_array, quiet, quiet_array, aligned,
	                      aligned_array, aligned_quiet, contained})
		function();
}
