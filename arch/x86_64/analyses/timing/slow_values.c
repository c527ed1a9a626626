#include "analyses/timing/slow_values.h"

#include <inttypes.h>
#include <string.h>

#include "analyses/timing/timing.h"
#include "base/macros.h"
#include "base/mem.h"
#include "report/kinds/time.h"

enum {
	LOWEST_POINTER = 1 << 16,
	POINTER_BITS = 56,
	DEEPEST_MEMBER = 4,
};

/* The stack at the entry is given an address that no memory has, which keeps the arguments that
 * were saved then apart from what was read at the return. */
#define ENTRY_SP (UINT64_C(1) << 62)

_Static_assert(PIECE_BYTES == VALUE_STRING_MAX + 1, "the agent copies what a report shows");

static bool is_string(const struct type *type)
{
	return type->kind == TYPE_POINTER && type->target->is_char;
}

/* A bit for each word of a value that points to a string. */
static uint64_t string_words(const struct type *type, uint64_t offset, unsigned depth)
{
	uint64_t words = 0;
	size_t count = 0;

	if (offset >= ARGUMENT_WORDS * sizeof(uint64_t) || depth > DEEPEST_MEMBER)
		return 0;
	if (is_string(type))
		return offset % sizeof(uint64_t) ? 0 : UINT64_C(1) << offset / sizeof(uint64_t);
	const struct type_member *members =
	        type->kind == TYPE_STRUCT ? type_members(type, &count) : NULL;

	for (size_t i = 0; i < count; i++)
		words |= string_words(members[i].type, offset + members[i].offset, depth + 1);
	return words;
}

static uint64_t pointer_words_of(const struct parameter *parameter)
{
	const struct location *at = &parameter->location;
	uint64_t own = at->is_indirect ? 1 : string_words(parameter->type, 0, 0), words = 0;
	uint64_t first_on_stack = (uint64_t)at->value / sizeof(uint64_t) - 1;

	if (at->kind == LOCATION_STACK && first_on_stack < SAVED_STACK_ARGUMENTS)
		return own << (REGISTER_ARGUMENTS + first_on_stack);
	for (size_t i = 0; at->kind == LOCATION_REGISTERS && i < ARRAY_SIZE(at->registers); i++)
		for (unsigned n = 0; n < REGISTER_ARGUMENTS; n++)
			if (at->registers[i] == argument_registers[n])
				words |= (own >> i & 1) << n;
	return words;
}

uint64_t slow_values_pointer_words(struct image *img, uint64_t addr)
{
	const struct signature *signature = signature_at(img, addr);
	uint64_t words = 0;

	for (size_t i = 0; signature && i < signature->count; i++)
		words |= pointer_words_of(&signature->parameters[i]);
	return words;
}

void slow_values_capture(struct slow_values *values, struct tracee *tracee,
                         const struct timing_slow_call *call)
{
	struct saved_arguments *arguments = &values->arguments;

	*values = (struct slow_values){.float_result = call->float_result};
	values->has_result = tracee_registers(tracee, &values->at_return);
	values->has_arguments = tracee_read(tracee, call->arguments, arguments,
	                                    sizeof(*arguments)) == sizeof(*arguments);
	if (call->strings)
		values->at_entry = *call->strings;
	uint64_t result = registers_result(&values->at_return);

	values->returned.addr = result;
	if (result >= LOWEST_POINTER && !(result >> POINTER_BITS))
		values->returned.size =
		        (uint32_t)tracee_read(tracee, result, values->returned.bytes, PIECE_BYTES);
}

static bool read_from(const void *bytes, size_t available, uint64_t offset, void *out, size_t size)
{
	if (offset > available || size > available - offset)
		return false;
	memcpy(out, (const char *)bytes + offset, size);
	return true;
}

static bool read_piece(void *context, uint64_t addr, void *out, size_t size)
{
	const struct memory_piece *piece = context;

	return read_from(piece->bytes, MIN_OF(piece->size, PIECE_BYTES), addr - piece->addr, out,
	                 size);
}

static bool read_at_entry(void *context, uint64_t addr, void *out, size_t size)
{
	struct slow_values *values = context;

	for (size_t i = 0; i < MIN_OF(values->at_entry.count, PIECES_PER_CALL); i++)
		if (read_piece(&values->at_entry.pieces[i], addr, out, size))
			return true;
	return read_from(values->arguments.stack, sizeof(values->arguments.stack),
	                 addr - (ENTRY_SP + sizeof(uint64_t)), out, size);
}

static void set_register(struct value_source *source, unsigned number, uint64_t value)
{
	source->registers[number] = value;
	source->known |= UINT64_C(1) << number;
}

static struct value_source source_at_entry(const struct slow_values *values)
{
	struct value_source source = {.read = read_at_entry, .context = (void *)values};

	set_register(&source, DWARF_RSP, ENTRY_SP);
	for (unsigned i = 0; i < REGISTER_ARGUMENTS; i++)
		set_register(&source, argument_registers[i], values->arguments.integers[i]);
	for (unsigned i = 0; i < FLOAT_ARGUMENTS; i++)
		set_register(&source, DWARF_XMM0 + i, values->arguments.floats[i]);
	return source;
}

static struct value_source source_at_return(const struct slow_values *values)
{
	struct value_source source = {.read = read_piece, .context = (void *)&values->returned};

	set_register(&source, DWARF_RAX, values->at_return.value[X86_RAX]);
	set_register(&source, DWARF_RDX, values->at_return.value[X86_RDX]);
	set_register(&source, DWARF_XMM0, values->float_result);
	return source;
}

/* With no type to go by, a small number is most likely a number and a big one an address. */
static char *format_raw(uint64_t value)
{
	if ((int64_t)value > -LOWEST_POINTER && (int64_t)value < LOWEST_POINTER)
		return mem_printf("%" PRId64, (int64_t)value);
	return mem_printf("0x%" PRIx64, value);
}

static void describe_raw(const struct slow_values *values, bool is_go, struct report_slow_call *out)
{
	/* Go passes its first arguments in other registers than those that are saved. */
	for (size_t i = 0; values->has_arguments && !is_go && i < REGISTER_ARGUMENTS; i++)
		vec_push(&out->args,
		         (struct report_value){
		                 .name = mem_strdup(register_name(argument_registers[i])),
		                 .value = format_raw(values->arguments.integers[i])});
	if (values->has_result)
		out->retval = format_raw(registers_result(&values->at_return));
}

void slow_values_describe(const struct slow_values *values, struct image *img, uint64_t addr,
                          struct report_slow_call *out)
{
	const struct signature *signature = signature_at(img, addr);
	struct value_source entry = source_at_entry(values), leaving = source_at_return(values);

	if (!signature) {
		describe_raw(values, image_is_go(img), out);
		return;
	}
	for (size_t i = 0; values->has_arguments && i < signature->count; i++) {
		const struct parameter *parameter = &signature->parameters[i];
		char *name =
		        *parameter->name ? mem_strdup(parameter->name) : mem_printf("arg%zu", i);

		vec_push(&out->args, (struct report_value){name, mem_strdup(parameter->type->name),
		                                           value_format(parameter, &entry)});
	}
	if (values->has_result && signature->result.type->kind != TYPE_VOID) {
		out->retval = value_format(&signature->result, &leaving);
		out->retval_type = mem_strdup(signature->result.type->name);
	}
}
