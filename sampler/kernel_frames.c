#include "sampler/kernel_frames.h"

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"

#define RECENT_NS NS_PER_S

void kernel_frames_free(struct kernel_frames *kept)
{
	for (size_t i = 0; i < KERNEL_FRAMES_KEPT; i++)
		free(kept->chains[i].frames);
	*kept = (struct kernel_frames){0};
}

void kernel_frames_keep(struct kernel_frames *kept, const struct sample *sample,
                        const struct unwind_registers *registers)
{
	const struct stack *stack = &sample->stack;

	if (!stack->kernel_depth)
		return;
	struct kernel_chain *oldest = &kept->chains[kept->added++ % KERNEL_FRAMES_KEPT];

	free(oldest->frames);
	*oldest = (struct kernel_chain){
	        .tid = sample->tid,
	        .pc = registers->value[REGISTER_PC],
	        .sp = registers->value[REGISTER_SP],
	        .time_ns = sample->time_ns,
	        .frames = mem_dup(stack->kernel, stack->kernel_depth * sizeof(*stack->kernel)),
	        .depth = stack->kernel_depth};
}

void kernel_frames_lend(struct kernel_frames *kept, struct sample *sample,
                        const struct unwind_registers *registers)
{
	struct kernel_chain *nearest = NULL;
	uint64_t least_ns = RECENT_NS;

	for (size_t i = 0; i < MIN_OF(kept->added, (size_t)KERNEL_FRAMES_KEPT); i++) {
		struct kernel_chain *chain = &kept->chains[i];
		uint64_t apart_ns = MAX_OF(chain->time_ns, sample->time_ns) -
		                    MIN_OF(chain->time_ns, sample->time_ns);

		if (chain->tid == sample->tid && chain->pc == registers->value[REGISTER_PC] &&
		    chain->sp == registers->value[REGISTER_SP] && apart_ns < least_ns) {
			nearest = chain;
			least_ns = apart_ns;
		}
	}
	if (!nearest)
		return;
	nearest->tid = 0;
	sample->stack.kernel = nearest->frames;
	sample->stack.kernel_depth = nearest->depth;
}
