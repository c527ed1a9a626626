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
	WORDS_FOLLOWED = 3, /* a string object has its pointer in one of these */
};

_Static_assert((int)SAVED_SP == (int)DWARF_RSP, "the agent saves registers by DWARF's numbers");

static void copy_returned(struct entry_copies *copies, struct tracee *tracee, uint64_t addr)
{
	uint32_t at = copies->count * VALUE_SIZE_MAX;

	if (addr >= LOWEST_POINTER && !(addr >> POINTER_BITS))
		copies->pieces[copies->count++] = (struct memory_piece){
		        addr, at,
		        (uint32_t)tracee_read(tracee, addr, &copies->bytes[at], VALUE_SIZE_MAX)};
}

void slow_values_capture(struct slow_values *values, struct tracee *tracee,
                         const struct timing_slow_call *call)
{
	struct saved_arguments *arguments = &values->arguments;

	*values = (struct slow_values){.float_result = call->float_result};
	values->has_result = tracee_registers(tracee, &values->at_return);
	values->has_arguments = call->arguments != NO_SAVED_ARGUMENTS &&
	                        tracee_read(tracee, call->arguments, arguments,
	                                    sizeof(*arguments)) == sizeof(*arguments);
	if (call->copies)
		values->at_entry = *call->copies;
	uint64_t words[WORDS_FOLLOWED];

	/* The result's type is not known yet, since the thread must not wait for DWARF. */
	copy_returned(&values->returned, tracee, registers_result(&values->at_return));
	memcpy(words, values->returned.bytes, sizeof(words));
	for (size_t i = 0; i < WORDS_FOLLOWED; i++)
		copy_returned(&values->returned, tracee, words[i]);
}

/* Reads from the piece that has the most of what is wanted. The target may have written anything
 * into the copies. */
static size_t read_copies(const void *context, uint64_t addr, void *out, size_t size)
{
	const struct entry_copies *copies = context;
	size_t most = 0;

	for (size_t i = 0; i < MIN_OF(copies->count, PIECES_PER_CALL); i++) {
		const struct memory_piece *piece = &copies->pieces[i];
		uint64_t skipped = addr - piece->addr;

		if ((uint64_t)piece->at + piece->size > BYTES_PER_CALL || skipped >= piece->size ||
		    piece->size - skipped <= most)
			continue;
		most = MIN_OF(size, piece->size - skipped);
		memcpy(out, &copies->bytes[piece->at + skipped], most);
	}
	return most;
}

static void set_register(struct value_source *source, unsigned number, uint64_t value)
{
	source->registers[number] = value;
	source->known |= UINT64_C(1) << number;
}

static struct value_source source_at_entry(const struct slow_values *values)
{
	struct value_source source = {
	        .read = read_copies, .context = &values->at_entry, .shows_pointees = true};

	for (unsigned i = 0; i < SAVED_REGISTERS; i++)
		if (i != DWARF_RBP)
			set_register(&source, i, values->arguments.general[i]);
	for (unsigned i = 0; i < FLOAT_ARGUMENTS; i++)
		set_register(&source, DWARF_XMM0 + i, values->arguments.floats[i]);
	return source;
}

static struct value_source source_at_return(const struct slow_values *values)
{
	struct value_source source = {.read = read_copies, .context = &values->returned};

	for (unsigned i = 0; i < SAVED_REGISTERS; i++)
		set_register(&source, i, values->at_return.value[register_from_dwarf(i)]);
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
	/* Go spreads a value over many registers, which tell little without its type. */
	for (size_t i = 0; values->has_arguments && !is_go && i < REGISTER_ARGUMENTS; i++)
		vec_push(&out->args,
		         (struct report_value){
		                 .name = mem_strdup(register_name(argument_registers[i])),
		                 .value = format_raw(
		                         values->arguments.general[argument_registers[i]])});
	if (values->has_result)
		out->retval = format_raw(registers_result(&values->at_return));
}

void slow_values_describe(const struct slow_values *values, struct image *img, uint64_t addr,
                          struct report_slow_call *out)
{
	const struct signature *signature = img ? signature_at(img, addr) : NULL;
	struct value_source entry = source_at_entry(values), leaving = source_at_return(values);

	if (values->has_only_words) {
		entry.known = 0;
		for (size_t i = 0; i < REGISTER_ARGUMENTS; i++)
			entry.known |= UINT64_C(1) << argument_registers[i];
		leaving.known = UINT64_C(1) << DWARF_RAX;
	}
	if (!signature) {
		describe_raw(values, img && image_is_go(img), out);
		return;
	}
	for (size_t i = 0; values->has_arguments && i < signature->count; i++) {
		const struct parameter *parameter = &signature->parameters[i];

		if (parameter->is_hidden)
			continue;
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

void slow_values_describe_words(const uint64_t *arguments, uint64_t result, struct image *img,
                                uint64_t addr, struct report_slow_call *out)
{
	struct slow_values values = {
	        .has_arguments = arguments, .has_result = true, .has_only_words = true};

	for (size_t i = 0; arguments && i < REGISTER_ARGUMENTS; i++)
		values.arguments.general[argument_registers[i]] = arguments[i];
	values.at_return.value[register_from_dwarf(DWARF_RAX)] = result;
	slow_values_describe(&values, img, addr, out);
}
