#include "sampler/waiting.h"

#include "base/mem.h"
#include "stacks/runtimes.h"
#include "tracer/memory.h"

enum {
	PLACES_KEPT = 64
};

static size_t read_stack(void *tid, uint64_t addr, void *out, size_t size)
{
	return memory_peek((pid_t)(intptr_t)tid, addr, out, size);
}

struct stack_copy waiting_copy_stack(pid_t pid, pid_t tid, struct layout *layout, uint64_t pc,
                                     uint64_t sp, uint8_t bytes[WAITING_STACK_SIZE])
{
	struct stack_copy copy = {.pid = pid,
	                          .tid = tid,
	                          .layout = layout,
	                          .registers.known = 1 << REGISTER_PC | 1 << REGISTER_SP,
	                          .start = sp,
	                          .bytes = bytes,
	                          .size = memory_peek(tid, sp, bytes, WAITING_STACK_SIZE),
	                          .read = read_stack,
	                          .context = (void *)(intptr_t)tid};

	copy.registers.value[REGISTER_PC] = pc;
	copy.registers.value[REGISTER_SP] = sp;
	runtimes_copy(&copy);
	return copy;
}

struct buffer waiting_place_of(const struct stack *stack)
{
	struct buffer place = {0};

	for (size_t i = 0; stack->end == UNWIND_NEEDS_REGISTERS && i < stack->depth; i++)
		buffer_add(&place, (uint64_t[]){stack->frames[i].pc, stack->frames[i].sp},
		           2 * sizeof(uint64_t));
	return place;
}

static struct dict_key key_of(const struct buffer *place)
{
	return (struct dict_key){buffer_text(place), place->size, 0};
}

bool waiting_recall(const struct waiting_places *places, const struct buffer *place,
                    struct stack_copy *copy)
{
	const struct unwind_registers *known = dict_get(&places->registers, key_of(place));
	uint64_t pc = copy->registers.value[REGISTER_PC];

	if (known) {
		copy->registers = *known;
		copy->registers.value[REGISTER_PC] = pc;
	}
	return known;
}

void waiting_remember(struct waiting_places *places, const struct buffer *place,
                      const struct unwind_registers *registers)
{
	if (places->registers.entries.count == PLACES_KEPT)
		waiting_forget(places);
	struct dict_entry *entry = dict_add(&places->registers, key_of(place));

	free(entry->value);
	entry->value = mem_dup(registers, sizeof(*registers));
}

void waiting_forget(struct waiting_places *places)
{
	dict_free_with_values(&places->registers);
}
