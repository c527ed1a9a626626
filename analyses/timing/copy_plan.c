#include "analyses/timing/copy_plan.h"

#include "base/macros.h"
#include "base/mem.h"
#include "symbols/dwarf/value.h"

enum {
	WORD = sizeof(uint64_t),
	STACK_BYTES_MAX = 248,
	DEEPEST_READ = 4,
	NO_STEP = UINT8_MAX,
};

struct planner {
	struct copy_plan plan;
	uint32_t bytes;
	uint8_t stack; /* the step that copies the arguments on the stack */
};

/* One parameter's reads, and the step that each has become. */
struct wishes {
	value_read_vec reads;
	uint8_t steps[VALUE_READS_MAX];
};

/* Returns what a later step has as its `from` to read this one's piece. */
static uint8_t add_step(struct planner *planner, uint8_t from, uint64_t at, uint32_t size)
{
	struct copy_plan *plan = &planner->plan;

	if (from == NO_STEP || at > UINT16_MAX || plan->count == PIECES_PER_CALL ||
	    size > BYTES_PER_CALL - planner->bytes)
		return NO_STEP;
	planner->bytes += size;
	plan->steps[plan->count] = (struct copy_step){from, (uint8_t)size, (uint16_t)at};
	return (uint8_t)(SAVED_REGISTERS + plan->count++);
}

static void copy_stack(struct planner *planner, const struct signature *signature)
{
	uint64_t end = 0;

	for (size_t i = 0; i < signature->count; i++) {
		const struct parameter *parameter = &signature->parameters[i];
		const struct location *location = &parameter->location;
		uint64_t size = location->is_indirect ? WORD : value_size_shown(parameter->type);

		if (location->kind == LOCATION_STACK)
			end = MAX_OF(end, (uint64_t)location->value + MAX_OF(size, (uint64_t)WORD));
	}
	planner->stack =
	        end ? add_step(planner, REGISTER_SP, 0, (uint32_t)MIN_OF(end, STACK_BYTES_MAX))
	            : NO_STEP;
}

/* The saved register that holds the word at that offset of a value. */
static uint8_t register_at(const struct location *location, uint32_t at)
{
	uint8_t number = DWARF_NO_REGISTER;

	if (location->kind == LOCATION_REGISTERS && (at == 0 || at == WORD))
		number = location->registers[at / WORD];
	for (size_t i = 0; location->kind == LOCATION_PARTS && i < location->part_count; i++)
		if (location->parts[i].offset == at)
			number = location->parts[i].number;
	return number < SAVED_REGISTERS ? number : NO_STEP;
}

static uint8_t add_read(struct planner *planner, const struct location *location,
                        const struct wishes *wishes, const struct value_read *read)
{
	if (read->from != VALUE_ITSELF)
		return add_step(planner, wishes->steps[read->from], read->at, read->size);
	if (location->kind == LOCATION_STACK)
		return add_step(planner, planner->stack, (uint64_t)location->value + read->at,
		                read->size);
	return add_step(planner, register_at(location, read->at), 0, read->size);
}

static unsigned depth_of(const value_read_vec *reads, const struct value_read *read)
{
	return read->from == VALUE_ITSELF ? 0 : 1 + depth_of(reads, &reads->items[read->from]);
}

struct copy_plan copy_plan_of(struct image *img, uint64_t addr)
{
	const struct signature *signature = signature_at(img, addr);
	struct planner planner = {0};

	if (!signature)
		return planner.plan;
	struct wishes *all = mem_array(signature->count + 1, sizeof(*all));

	copy_stack(&planner, signature);
	for (size_t i = 0; i < signature->count; i++)
		all[i].reads = value_reads(&signature->parameters[i]);
	/* Every argument gets its own memory before any gets what that points to. */
	for (unsigned depth = 0; depth < DEEPEST_READ; depth++)
		for (size_t i = 0; i < signature->count; i++)
			vec_foreach (read, &all[i].reads)
				if (depth_of(&all[i].reads, read) == depth)
					all[i].steps[read - all[i].reads.items] = add_read(
					        &planner, &signature->parameters[i].location,
					        &all[i], read);
	for (size_t i = 0; i < signature->count; i++)
		vec_free(&all[i].reads);
	free(all);
	return planner.plan;
}
