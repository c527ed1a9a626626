/* JavaStacks.scribble: spoils each word of its callers' frames in turn, and calls ftruncate. */
#include <stdint.h>
#include <unistd.h>

enum {
	WORDS = 64
};

void Java_JavaStacks_scribble(void);

void Java_JavaStacks_scribble(void)
{
	volatile uint64_t *word = __builtin_frame_address(0);

	for (int i = 0; i < WORDS; i++, word++) {
		uint64_t right = *word;
		const uint64_t wrong[] = {right, 0, ~right, right + 1, (uintptr_t)word};

		for (size_t k = 0; k < sizeof(wrong) / sizeof(wrong[0]); k++) {
			*word = wrong[k];
			if (ftruncate(-1, 0) == 0)
				_exit(1);
		}
		*word = right;
	}
}
