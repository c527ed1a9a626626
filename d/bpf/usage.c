#include "d/bpf/private.h"

enum {
	ALL_ARGUMENTS = (1 << KERNEL_ARGUMENTS_MAX) - 1
};

static unsigned uses_of_place(uint64_t region, uint32_t offset)
{
	if (region == VM_REGION_FACTS)
		return offset == offsetof(struct vm_facts, space) ? USES_SPACE : USES_TASK;
	return region == VM_REGION_THIS ? USES_THIS : region == VM_REGION_SELF ? USES_SELF : 0;
}

static void add_variable(struct usage *usage, const struct vm_instruction *in)
{
	static const unsigned uses[] = {[VM_REGISTER] = USES_TASK,
	                                [VM_TIMESTAMP] = USES_TIMESTAMP,
	                                [VM_VTIMESTAMP] = USES_VTIMESTAMP,
	                                [VM_WALLTIMESTAMP] = USES_TIMESTAMP,
	                                [VM_ERRNO] = USES_ERRNO,
	                                [VM_UCALLER] = USES_SPACE,
	                                [VM_TASK] = USES_TASK,
	                                [VM_SITE_RESULT] = USES_RESULT};
	unsigned indices = in->op == VM_VARIABLE          ? ALL_ARGUMENTS
	                   : in->c < KERNEL_ARGUMENTS_MAX ? 1U << in->c
	                                                  : 0;

	usage->uses |= in->a < ARRAY_SIZE(uses) ? uses[in->a] : 0;
	usage->arguments |= in->a == VM_ARGUMENT ? indices : 0;
	usage->site_arguments |= in->a == VM_SITE_ARGUMENT ? indices : 0;
}

/* A request for a stack is three constants and the call. */
static unsigned uses_of_request(const struct vm_instruction *call)
{
	for (int i = 1; i <= 3; i++)
		if (call[-i].op != VM_PUSH)
			return USES_TASK;
	return call[-3].c == VM_KERNEL_STACK ? USES_CONTEXT
	       : call[-3].c == VM_USER_STACK ? USES_SPACE
	                                     : USES_TASK;
}

static unsigned uses_of_call(const struct vm_instruction *in)
{
	static const unsigned uses[] = {
	        [VM_COPYIN] = USES_COPIES, [VM_KEEP] = USES_COPIES, [VM_SPECULATE] = USES_SPECULATE,
	        [VM_COMMIT] = USES_COMMIT, [VM_EXIT] = USES_EXIT,   [VM_STRTOK] = USES_TOKEN};

	if (in->a == VM_REQUEST)
		return uses_of_request(in);
	return in->a < ARRAY_SIZE(uses) ? uses[in->a] : 0;
}

static unsigned uses_of(const struct vm_program *program, const struct vm_instruction *in)
{
	const struct vm_aggregation *aggregations = vm_program_at(program, program->aggregations);
	const struct vm_tuple *keys;
	uint64_t address;

	switch (in->op) {
	case VM_PUSH_WIDE:
		address = *(const uint64_t *)vm_program_at(program, in->c);
		return uses_of_place(VM_REGION_OF(address), (uint32_t)address);
	case VM_LOAD_VARIABLE:
	case VM_STORE_VARIABLE:
	case VM_SET_VARIABLE:
		return uses_of_place(in->b, in->c);
	case VM_AGGREGATE:
		keys = vm_program_at(program, aggregations[in->b].tuple);
		return USES_TABLE | (keys->count ? USES_KEYS : 0);
	case VM_RECORD:
		return USES_RECORDS;
	case VM_CALL:
		return uses_of_call(in);
	default:
		return 0;
	}
}

struct usage usage_of(const struct vm_program *program, uint32_t first_instruction)
{
	const struct vm_instruction *code = vm_program_at(program, program->code);
	struct usage usage = {0};

	for (const struct vm_instruction *in = code + first_instruction; in->op != VM_END; in++) {
		usage.uses |= uses_of(program, in);
		if (in->op == VM_VARIABLE || in->op == VM_VARIABLE_AT)
			add_variable(&usage, in);
	}
	return usage;
}

bool kernel_machine_looks_around(const struct script *script, uint32_t clause)
{
	const uint32_t *starts = vm_program_at(script->program, script->program->clauses);
	struct usage usage = usage_of(script->program, starts[clause]);

	return usage.arguments || usage.uses & (USES_CONTEXT | USES_SPACE | USES_TASK);
}
