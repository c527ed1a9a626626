/* Stacks, as the daemon and the BPF programs both see them. */
#pragma once
#include <stdint.h>

enum {
	STACKS_KERNEL_MAX = 127, /* frames */
	STACKS_USER_MAX = 256,
	STACKS_WORDS = 512, /* room for both, and a power of two */
	STACKS_IDS_MAX = 1 << 17,
	STACKS_STORE_WORDS = 1 << 20,
};

/* The words of an interned stack. The kernel's frames follow these, and then the user's. */
enum {
	STACKS_AT_COUNTS, /* of all the words, and above them of the kernel's frames */
	STACKS_AT_SPACE,
	STACKS_AT_FRAMES,
	STACKS_COUNT_BITS = 16,
};
