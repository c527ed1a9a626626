/* print(): a value laid out by its type. Members that are zero are left out. */
#include <inttypes.h>

#include "base/text.h"
#include "d/print/printer_private.h"
#include "vm/vm.h"

#define MARGIN 44
#define DEPTH_LIMIT 64
#define VISIT_LIMIT (1 << 17) /* on members, since unions can have far more of them than bytes */

struct walk {
	struct printer *printer;
	const uint8_t *bytes;
	size_t size;
	bool cut; /* the bytes ran out, and that has been shown */
	unsigned visits;
};

static uint64_t integer_at(const struct walk *walk, const struct dtype_member *member,
                           size_t offset)
{
	const struct dtype *type = member->type;
	uint64_t word = 0;

	memcpy(&word, walk->bytes + offset, type->size);
	if (!member->bit_size)
		return vm_extend(word, type->size | (type->is_signed ? VM_SIGNED : 0));
	word <<= 64 - member->bit_offset - member->bit_size;
	return vm_arithmetic(type->is_signed ? VM_SAR : VM_SHR, word, 64U - member->bit_size);
}

static bool is_zero(const struct walk *walk, const struct dtype_member *member, size_t offset)
{
	if (member->bit_size)
		return !integer_at(walk, member, offset);
	for (size_t i = offset; i < offset + member->type->size; i++)
		if (walk->bytes[i])
			return false;
	return true;
}

static void print_integer(struct buffer *out, const struct dtype *type, uint64_t value)
{
	for (const struct dtype_member *each = type->is_enum ? type->members : NULL; each;
	     each = each->next) {
		if (each->value == (int64_t)value) {
			text_add_printable(out, each->name);
			return;
		}
	}
	if (type->kind == DTYPE_POINTER)
		buffer_printf(out, "0x%" PRIx64, value);
	else if (strcmp(type->name, "char") == 0 && value >= ' ' && value <= '~')
		buffer_printf(out, "'%c'", (char)value);
	else
		buffer_printf(out, type->is_signed ? "%" PRId64 : "%" PRIu64, value);
}

static void print_member(struct walk *walk, const struct dtype_member *member, size_t offset,
                         int depth);

static void print_parts(struct walk *walk, const struct dtype *type, size_t offset, int depth)
{
	struct dtype_member element = {.name = "", .type = type->target};
	bool is_array = type->kind == DTYPE_ARRAY;

	buffer_printf(&walk->printer->out, is_array ? " [\n" : " {\n");
	for (const struct dtype_member *each = type->members; each && !is_array; each = each->next)
		print_member(walk, each, offset + each->offset, depth + 1);
	for (size_t i = 0; is_array && i < type->count && !walk->cut; i++) {
		size_t at = offset + i * type->target->size;

		if (strcmp(type->target->name, "char") == 0 && at < walk->size && !walk->bytes[at])
			break;
		print_member(walk, &element, at, depth + 1);
	}
	buffer_printf(&walk->printer->out, "%*s%c", MARGIN + depth, "", is_array ? ']' : '}');
}

static void print_member(struct walk *walk, const struct dtype_member *member, size_t offset,
                         int depth)
{
	struct buffer *out = &walk->printer->out;
	const struct dtype *type = member->type;
	bool has_parts = type->kind >= DTYPE_ARRAY && type->kind <= DTYPE_UNION;
	bool whole = offset + type->size <= walk->size;

	if (walk->cut || !type->size)
		return;
	if (offset >= walk->size || (!whole && !has_parts) || depth > DEPTH_LIMIT ||
	    ++walk->visits > VISIT_LIMIT) {
		buffer_printf(out, "%*s...\n", MARGIN + depth, "");
		walk->cut = true;
		return;
	}
	if (depth && whole && is_zero(walk, member, offset))
		return;
	buffer_printf(out, "%*s%s", MARGIN + depth, "", *member->name ? "." : "");
	text_add_printable(out, member->name);
	buffer_printf(out, *member->name ? " = (" : "(");
	text_add_printable(out, type->name);
	buffer_add(out, ")", 1);
	if (has_parts) {
		print_parts(walk, type, offset, depth);
	} else if (type->kind == DTYPE_FLOAT) {
		buffer_printf(out, "%Lg", float_of(walk->bytes + offset, type->size));
	} else if (type->kind == DTYPE_STRING) {
		const struct value text = {&(struct script_field){.kind = FIELD_STRING},
		                           walk->bytes + offset, type->size};

		buffer_add(out, "\"", 1);
		print_conversion(walk->printer, out,
		                 &(struct script_format){.conversion = 'S', .precision = -1},
		                 &text);
		buffer_add(out, "\"", 1);
	} else if (type->size <= 8) {
		print_integer(out, type, integer_at(walk, member, offset));
	}
	buffer_printf(out, depth ? ",\n" : "\n");
}

void print_typed(struct printer *printer, const struct dtype *type, uint64_t address,
                 const struct value *bytes)
{
	struct walk walk = {printer, bytes->bytes, MIN_OF(bytes->size, printer->options->printsize),
	                    false, 0};

	buffer_printf(&printer->out, "0x%" PRIx64 " = *\n", address);
	print_member(&walk, &(struct dtype_member){.name = "", .type = (struct dtype *)type}, 0, 0);
}
