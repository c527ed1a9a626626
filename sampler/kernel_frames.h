/* The kernel's frames for samples that are taken by stops. A stop comes when a thread is on its way
 * out of the kernel, and cannot tell where it was in there. So it is given the frames of a recent
 * perf sample that found the thread in the kernel, with the same pc and stack pointer. Each perf
 * sample serves once. For the sampler's thread. */
#pragma once
#include "sampler/sampler.h"

enum {
	KERNEL_FRAMES_KEPT = 256
};

/* A zeroed one is empty. */
struct kernel_frames {
	size_t added;
	struct kernel_chain {
		pid_t tid; /* 0 once it has served */
		uint64_t pc, sp, time_ns;
		uint64_t *frames;
		size_t depth;
	} chains[KERNEL_FRAMES_KEPT];
};

void kernel_frames_free(struct kernel_frames *kept);
void kernel_frames_keep(struct kernel_frames *kept, const struct sample *sample,
                        const struct unwind_registers *registers);

/* Gives the sample frames, if there are any for it. They last until the next call of the above. */
void kernel_frames_lend(struct kernel_frames *kept, struct sample *sample,
                        const struct unwind_registers *registers);
