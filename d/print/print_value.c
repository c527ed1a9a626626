/* Single values, as trace() and the keys of aggregations show them. */
#include <ctype.h>
#include <inttypes.h>

#include "base/mem.h"
#include "base/text.h"
#include "d/print/printer_private.h"
#include "vm/vm.h"

bool unpack_values(const struct script_field *fields, size_t count, const uint8_t **at,
                   const uint8_t *end, struct value *values)
{
	for (size_t i = 0; i < count; i++) {
		struct value *value = &values[i];
		size_t room = (size_t)(end - *at), size = fields[i].size;

		*value = (struct value){&fields[i], *at, size};
		if (fields[i].kind == FIELD_STRING) {
			value->size = strnlen((const char *)*at, room);
			size = value->size + 1;
		} else if (script_packing(&fields[i]) == VM_FIELD_STACK) {
			if (room < sizeof(struct vm_stack) || value_word(value, 1) > room / 8)
				return false;
			size = value->size = sizeof(struct vm_stack) + 8 * value_word(value, 1);
		}
		if (ALIGN_UP(size, 8) > room || size > fields[i].size)
			return false;
		*at += ALIGN_UP(size, 8);
	}
	return true;
}

void print_text(struct printer *printer, struct buffer *out, const struct value *value)
{
	const char *text = (const char *)value->bytes, *end = text + value->size;

	if (!printer->sink.is_terminal || value->field->is_authored) {
		buffer_add(out, text, value->size);
		return;
	}
	while (text < end) {
		size_t length = 0;

		while (text + length < end && !strchr("\n\t", text[length]))
			length++;
		char *run = mem_strndup(text, length);

		text_add_printable(out, run);
		free(run);
		text += length;
		if (text < end)
			buffer_add(out, text++, 1);
	}
}

void print_stack(struct printer *printer, struct buffer *out, const struct value *value, int indent)
{
	uint64_t space = printer->options->noresolve ? UINT64_MAX : value_word(value, 0);
	enum script_field_kind kind =
	        value->field->kind == FIELD_USER_STACK ? FIELD_USER_STACK : FIELD_ADDRESS;

	buffer_add(out, "\n", 1);
	for (size_t i = 0; i < value_word(value, 1); i++) {
		struct buffer frames = {0};

		printer->source.name_address(printer->source.context, space,
		                             value_word(value, 2 + i), i > 0, kind, &frames);
		for (const char *line = buffer_text(&frames), *end;; line = end + 1) {
			end = strchrnul(line, '\n');
			buffer_printf(out, "%*s%.*s\n", indent, "", (int)(end - line), line);
			if (!*end)
				break;
		}
		buffer_free(&frames);
	}
}

void print_symbol(struct printer *printer, struct buffer *out, const struct value *value)
{
	printer->source.name_address(printer->source.context,
	                             printer->options->noresolve ? UINT64_MAX
	                                                         : value_word(value, 0),
	                             value_word(value, 1), false, value->field->kind, out);
}

void print_bytes(struct buffer *out, const uint8_t *bytes, size_t size)
{
	buffer_printf(out, "\n           ");
	for (int i = 0; i < 16; i++)
		buffer_printf(out, "  %x", i);
	buffer_printf(out, "  0123456789abcdef\n");
	for (size_t row = 0; row < size; row += 16) {
		size_t count = MIN_OF(size - row, 16);

		buffer_printf(out, "%10zx:", row);
		for (size_t i = 0; i < count; i++)
			buffer_printf(out, " %02x", bytes[row + i]);
		buffer_printf(out, "%*s", (int)(3 * (16 - count) + 2), "");
		for (size_t i = 0; i < count; i++)
			buffer_add(out,
			           bytes[row + i] >= ' ' && bytes[row + i] <= '~'
			                   ? (const char *)&bytes[row + i]
			                   : ".",
			           1);
		buffer_add(out, "\n", 1);
	}
}

long double float_of(const uint8_t *bytes, size_t size)
{
	union {
		float small;
		double middle;
		long double large;
	} number = {.large = 0};

	memcpy(&number, bytes, MIN_OF(size, sizeof(number)));
	return size == 4 ? number.small : size == 8 ? number.middle : number.large;
}

static bool is_readable(const uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		if ((bytes[i] < ' ' && !isspace(bytes[i]) && bytes[i] != '\b' &&
		     bytes[i] != '\a') ||
		    bytes[i] == 0x7f)
			return false;
	return true;
}

static void pad(struct buffer *out, size_t start, size_t width)
{
	if (out->size - start < width)
		buffer_printf(out, "%*s", (int)(width - (out->size - start)), "");
}

/* Bytes that hold text, and then nothing but NULs, are shown as that text. */
static void print_string_or_bytes(struct printer *printer, const struct value *value, size_t width,
                                  bool quiet)
{
	struct buffer *out = &printer->out;
	struct value text = {value->field, value->bytes,
	                     strnlen((const char *)value->bytes, value->size)};
	bool is_string = value->field->kind == FIELD_STRING;
	bool as_text = !printer->options->rawbytes &&
	               (is_string || (value->field->is_text && text.size < value->size &&
	                              is_readable(text.bytes, text.size)));

	for (size_t i = text.size; as_text && i < value->size; i++)
		as_text = !value->bytes[i];
	if (!as_text) {
		uint8_t *padded = memcpy(mem_zalloc(value->field->size), value->bytes, value->size);

		print_bytes(out, padded, value->field->size);
		free(padded);
		return;
	}
	buffer_add(out, "  ", quiet ? 0 : 2);
	size_t start = out->size;

	print_text(printer, out, &text);
	pad(out, start, quiet ? 0 : width);
}

static void print_other(struct printer *printer, const struct value *value, size_t width,
                        bool quiet)
{
	struct buffer *out = &printer->out;

	switch (value->field->kind) {
	case FIELD_FLOAT:
		buffer_printf(out, quiet ? "%Lg" : " %16Lg", float_of(value->bytes, value->size));
		break;
	case FIELD_STRING:
	case FIELD_BYTES:
		print_string_or_bytes(printer, value, width, quiet);
		break;
	case FIELD_USER_STACK:
	case FIELD_KERNEL_STACK:
		print_stack(printer, out, value, (int)printer->options->stackindent);
		break;
	default:
		buffer_add(out, "  ", 2);
		size_t start = out->size;

		print_symbol(printer, out, value);
		pad(out, start, 50);
	}
}

void print_traced(struct printer *printer, const struct value *value)
{
	static const int widths[] = {[1] = 3, [2] = 5, [4] = 10, [8] = 19};
	const struct script_field *field = value->field;
	bool quiet = printer->options->quiet;

	if (field->kind != FIELD_INTEGER) {
		print_other(printer, value, 33, quiet);
		return;
	}
	int width = widths[field->first_size] + (field->first_size == 8 && !field->is_signed);
	uint64_t word = value_word(value, 0);

	buffer_printf(&printer->out, field->is_signed ? "%s%*" PRId64 : "%s%*" PRIu64,
	              quiet ? "" : " ", quiet ? 0 : width,
	              field->is_signed ? word : vm_extend(word, shown_size(value, false)));
}

void print_key(struct printer *printer, const struct value *value)
{
	static const int widths[] = {[1] = 3, [2] = 5, [4] = 8, [8] = 16};
	const struct script_field *field = value->field;

	if (field->kind != FIELD_INTEGER)
		print_other(printer, value, 50, false);
	else
		buffer_printf(&printer->out, " %*" PRId64, widths[field->first_size],
		              (int64_t)key_integer(value));
}
