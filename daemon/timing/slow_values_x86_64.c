#include "daemon/timing/slow_values.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"
#include "daemon/timing/timing.h"
#include "stats/report.h"

enum {
	LOWEST_POINTER = 1 << 16,
	POINTER_BITS = 56,
};

/* The stack at the entry is given an address that no memory has, which keeps the arguments that
 * were saved then apart from what was read at the return. */
#define ENTRY_SP (UINT64_C(1) << 62)

static void copy_pointed_to(struct slow_values *values, struct tracee *tracee, uint64_t addr)
{
	struct memory_piece piece = {.addr = addr};

	if (addr >= LOWEST_POINTER && !(addr >> POINTER_BITS))
		piece.size = tracee_read(tracee, addr, piece.bytes, sizeof(piece.bytes));
	if (piece.size)
		vec_push(&values->memory, piece);
}

void slow_values_capture(struct slow_values *values, struct tracee *tracee,
                         const struct timing_slow_call *call)
{
	struct saved_arguments *arguments = &values->arguments;

	*values = (struct slow_values){.float_result = call->float_result};
	values->has_result = tracee_registers(tracee, &values->at_return);
	values->has_arguments = tracee_read(tracee, call->arguments, arguments,
	                                    sizeof(*arguments)) == sizeof(*arguments);
	for (size_t i = 0; values->has_arguments && i < REGISTER_ARGUMENTS; i++)
		copy_pointed_to(values, tracee, arguments->integers[i]);
	for (size_t i = 0; values->has_arguments && i < SAVED_STACK_ARGUMENTS; i++)
		copy_pointed_to(values, tracee, arguments->stack[i]);
	copy_pointed_to(values, tracee, registers_result(&values->at_return));
}

void slow_values_free(struct slow_values *values)
{
	vec_free(&values->memory);
}

static bool read_from(const void *bytes, size_t available, uint64_t offset, void *out, size_t size)
{
	if (offset > available || size > available - offset)
		return false;
	memcpy(out, (const char *)bytes + offset, size);
	return true;
}

static bool read_copies(void *context, uint64_t addr, void *out, size_t size)
{
	const struct slow_values *values = context;

	vec_foreach (piece, &values->memory)
		if (read_from(piece->bytes, piece->size, addr - piece->addr, out, size))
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
	struct value_source source = {.read = read_copies, .context = (void *)values};

	set_register(&source, DWARF_RSP, ENTRY_SP);
	for (unsigned i = 0; i < REGISTER_ARGUMENTS; i++)
		set_register(&source, argument_registers[i], values->arguments.integers[i]);
	for (unsigned i = 0; i < FLOAT_ARGUMENTS; i++)
		set_register(&source, DWARF_XMM0 + i, values->arguments.floats[i]);
	return source;
}

static struct value_source source_at_return(const struct slow_values *values)
{
	struct value_source source = {.read = read_copies, .context = (void *)values};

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
