/* Rewrites the stacks and the addresses that BPF has put in records and keys, so that
 * stacks/spaces.h can name them. A stack that BPF could not unwind grows here. */
#include "kernel/stacks/stacks.h"

#include <string.h>

#include "analyses/script/kernel/private.h"
#include "base/macros.h"
#include "kernel/programs/stacks_data.h"

/* Returns the bytes that it has taken, or 0 if there are too few. */
static size_t resolve_stack(struct kernel_stacks *stacks, const struct script_field *field,
                            const char *at, size_t left, struct buffer *out)
{
	uint64_t words[2 + SCRIPT_FRAME_LIMIT];
	struct vm_stack *stack = (struct vm_stack *)words;
	size_t capacity = (MIN_OF(field->size, sizeof(words)) - sizeof(*stack)) / 8;
	size_t count = left < sizeof(*stack) ? SIZE_MAX : ((const struct vm_stack *)at)->count;

	if (count > capacity || sizeof(*stack) + 8 * count > left)
		return 0;
	memcpy(stack, at, sizeof(*stack) + 8 * count);
	stack->count = kernel_stacks_resolve(stacks, &stack->space, stack->frames, count, capacity);
	buffer_add(out, stack, sizeof(*stack) + 8 * stack->count);
	return sizeof(*stack) + 8 * count;
}

/* A symbol is a space and an address. ucaller may be a ticket, for a stack that the daemon unwinds.
 */
static void resolve_symbol(struct kernel_stacks *stacks, uint64_t symbol[2])
{
	uint64_t frames[2] = {0, symbol[1]};

	if (!symbol[0])
		return;
	if (symbol[1] - STACKS_TICKET > UINT32_MAX)
		symbol[0] = kernel_stacks_space(stacks, symbol[0]);
	else
		symbol[1] =
		        kernel_stacks_resolve(stacks, symbol, frames, 2, 2) == 2 ? frames[1] : 0;
}

static size_t resolve_value(struct kernel_stacks *stacks, const struct script_field *field,
                            const char *at, size_t left, struct buffer *out)
{
	size_t size =
	        ALIGN_UP(field->kind == FIELD_STRING ? strnlen(at, left) + 1 : field->size, 8);

	if (script_packing(field) == VM_FIELD_STACK)
		return resolve_stack(stacks, field, at, left, out);
	if (size > left)
		return 0;
	buffer_add(out, at, size);
	if (field->kind >= FIELD_ADDRESS)
		resolve_symbol(stacks, (uint64_t *)(out->data + out->size - size));
	return size;
}

/* Returns where the values end. */
static const char *resolve_values(const struct kernel_script *self,
                                  const struct script_field *fields, size_t count, const char *at,
                                  const char *end, struct buffer *out)
{
	for (size_t i = 0; i < count && at < end; i++) {
		size_t taken = resolve_value(kernel_machine_stacks(self->machine), &fields[i], at,
		                             (size_t)(end - at), out);

		at = taken ? at + taken : end;
	}
	return at;
}

static void resolve_record(const struct kernel_script *self, const struct vm_record *record,
                           struct buffer *out)
{
	const struct script *script = self->session->script;
	const char *at = (const char *)(record + 1), *end = (const char *)record + record->size;
	size_t start = out->size;

	buffer_add(out, record, record->fault ? record->size : sizeof(*record));
	while (!record->fault && at < end && *(const uint64_t *)at < script->actions.count) {
		const struct script_action *action = &script->actions.items[*(const uint64_t *)at];

		buffer_add(out, at, 8);
		at = resolve_values(self, action->fields, action->field_count, at + 8, end, out);
	}
	((struct vm_record *)(out->data + start))->size = (uint32_t)(out->size - start);
}

void stacks_resolve_records(void *self, struct buffer *records)
{
	struct buffer resolved = {0};

	for (size_t at = 0; at < records->size;) {
		const struct vm_record *record = (const struct vm_record *)(records->data + at);

		resolve_record(self, record, &resolved);
		at += record->size;
	}
	buffer_free(records);
	*records = resolved;
}

void stacks_resolve_key(void *context, uint32_t aggregation, struct buffer *key)
{
	const struct kernel_script *self = context;
	const struct script_aggregation *described =
	        &self->session->script->aggregations.items[aggregation];
	struct buffer resolved = {0};

	resolve_values(self, described->keys, described->key_count, key->data,
	               key->data + key->size, &resolved);
	buffer_free(key);
	*key = resolved;
}
