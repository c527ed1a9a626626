#include "symbols/dwarf/value.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/abi.h"
#include "base/buffer.h"
#include "base/macros.h"

enum {
	VALUE_SIZE_MAX = 64, /* bytes of a struct that are looked at */
	FIELDS_SHOWN = 6,
	NESTING_SHOWN = 2,
};

struct formatter {
	const struct value_source *source;
	struct buffer text;
	uint8_t bytes[VALUE_SIZE_MAX + sizeof(uint64_t)]; /* any field can be read as a word */
	size_t size;
};

static bool read_memory(const struct value_source *source, uint64_t addr, void *out, size_t size)
{
	return source->read && source->read(source->context, addr, out, size);
}

static bool read_register(const struct value_source *source, unsigned number, void *out)
{
	if (number >= DWARF_REGISTER_COUNT || !(source->known >> number & 1))
		return false;
	memcpy(out, &source->registers[number], sizeof(uint64_t));
	return true;
}

static bool fetch(struct formatter *out, const struct location *location)
{
	const struct value_source *source = out->source;
	uint64_t addr;

	switch (location->kind) {
	case LOCATION_REGISTERS:
		for (size_t i = 0; i < ARRAY_SIZE(location->registers); i++)
			if (location->registers[i] != DWARF_NO_REGISTER &&
			    !read_register(source, location->registers[i],
			                   out->bytes + i * sizeof(addr)))
				return false;
		break;
	case LOCATION_STACK:
		if (!read_register(source, REGISTER_SP, &addr) ||
		    !read_memory(source, addr + (uint64_t)location->value, out->bytes,
		                 location->is_indirect ? sizeof(addr) : out->size))
			return false;
		break;
	case LOCATION_CONSTANT:
		memcpy(out->bytes, &location->value, sizeof(location->value));
		break;
	default:
		return false;
	}
	memcpy(&addr, out->bytes, sizeof(addr));
	return !location->is_indirect || read_memory(source, addr, out->bytes, out->size);
}

static void add_escaped(struct buffer *text, const char *bytes, size_t length, char quote)
{
	static const char plain[] = "\n\r\t\\", letters[] = "nrt\\";

	buffer_printf(text, "%c", quote);
	for (size_t i = 0; i < length; i++) {
		const char *known = bytes[i] ? strchr(plain, bytes[i]) : NULL;

		if (known || bytes[i] == quote)
			buffer_printf(text, "\\%c", known ? letters[known - plain] : quote);
		else if (bytes[i] < ' ' || bytes[i] > '~')
			buffer_printf(text, "\\x%02x", (unsigned char)bytes[i]);
		else
			buffer_printf(text, "%c", bytes[i]);
	}
	buffer_printf(text, "%c", quote);
}

/* Reads a page at a time, since a short string may end just before unmapped memory. */
static bool format_string(struct formatter *out, uint64_t addr)
{
	char bytes[VALUE_STRING_MAX + 1];
	size_t size = MIN_OF(sizeof(bytes), MIN_PAGE_BYTES - addr % MIN_PAGE_BYTES);

	if (!read_memory(out->source, addr, bytes, size))
		return false;
	if (size < sizeof(bytes) &&
	    read_memory(out->source, addr + size, bytes + size, sizeof(bytes) - size))
		size = sizeof(bytes);
	size_t length = strnlen(bytes, size);

	add_escaped(&out->text, bytes, MIN_OF(length, (size_t)VALUE_STRING_MAX), '"');
	if (length == size)
		buffer_printf(&out->text, "...");
	return true;
}

static void format_pointer(struct formatter *out, const struct type *type, uint64_t addr)
{
	if (!addr)
		buffer_printf(&out->text, "NULL");
	else if (!type->target->is_char || !format_string(out, addr))
		buffer_printf(&out->text, "0x%" PRIx64, addr);
}

static long double float_at(const uint8_t *bytes, uint64_t size)
{
	long double extended = 0;
	double value;
	float single;

	memcpy(&single, bytes, sizeof(single));
	memcpy(&value, bytes, sizeof(value));
	if (size != sizeof(extended))
		return size == sizeof(single) ? single : value;
	memcpy(&extended, bytes, sizeof(extended));
	return extended;
}

/* Uses the fewest digits that read back as the same number. */
static void format_float(struct formatter *out, long double value, uint64_t size)
{
	char text[48];

	for (int digits = FLT_DIG; digits <= LDBL_DECIMAL_DIG; digits++) {
		snprintf(text, sizeof(text), "%.*Lg", digits, value);
		if (value == (size == sizeof(float)    ? strtof(text, NULL)
		              : size == sizeof(double) ? strtod(text, NULL)
		                                       : strtold(text, NULL)))
			break;
	}
	buffer_printf(&out->text, "%s", text);
}

static uint64_t widen(uint64_t word, uint64_t bits, bool is_signed)
{
	if (!bits || bits >= 64)
		return word;
	word <<= 64 - bits;
	return is_signed ? (uint64_t)((int64_t)word >> (64 - bits)) : word >> (64 - bits);
}

static void format_integer(struct formatter *out, const struct type *type, uint64_t value)
{
	size_t count;
	const struct type_member *enumerators = type_members(type, &count);
	char letter = (char)value;

	for (size_t i = 0; i < count; i++) {
		if (widen((uint64_t)enumerators[i].value, 8 * type->size, type->is_signed) ==
		    value) {
			buffer_printf(&out->text, "%s", enumerators[i].name);
			return;
		}
	}
	if (type->kind == TYPE_BOOL)
		buffer_printf(&out->text, "%s", value ? "true" : "false");
	else if (type->is_char && letter >= ' ' && letter <= '~')
		add_escaped(&out->text, &letter, 1, '\'');
	else if (type->is_signed)
		buffer_printf(&out->text, "%" PRId64, (int64_t)value);
	else
		buffer_printf(&out->text, "%" PRIu64, value);
}

static void format_field(struct formatter *out, struct type_member field, unsigned depth);

static void format_struct(struct formatter *out, const struct type_member *field, unsigned depth)
{
	size_t count;
	const struct type_member *members = type_members(field->type, &count);
	size_t shown = depth < NESTING_SHOWN ? MIN_OF(count, (size_t)FIELDS_SHOWN) : 0;

	buffer_printf(&out->text, "{");
	for (size_t i = 0; i < shown; i++) {
		struct type_member member = members[i];

		member.offset += field->offset;
		buffer_printf(&out->text, "%s%s%s", i ? ", " : "", member.name,
		              *member.name ? " = " : "");
		format_field(out, member, depth + 1);
	}
	if (shown < count || !type_complete(field->type)->size) /* it may be only declared */
		buffer_printf(&out->text, "%s...", shown ? ", " : "");
	buffer_printf(&out->text, "}");
}

static void format_field(struct formatter *out, struct type_member field, unsigned depth)
{
	const struct type *type = field.type;
	uint64_t word, high, size = type ? type->size : 0;

	if (field.bit_size)
		size = ALIGN_UP((uint64_t)field.bit_offset + field.bit_size, 8) / 8;
	if (type && type->kind == TYPE_STRUCT && field.offset <= out->size) {
		format_struct(out, &field, depth);
		return;
	}
	if (!type || type->kind > TYPE_POINTER || field.offset > out->size ||
	    size > out->size - field.offset || (field.bit_size && size > sizeof(word))) {
		buffer_printf(&out->text, "{...}");
		return;
	}
	memcpy(&word, out->bytes + field.offset, sizeof(word));
	if (type->kind == TYPE_POINTER) {
		format_pointer(out, type, word);
	} else if (type->kind == TYPE_FLOAT) {
		format_float(out, float_at(out->bytes + field.offset, size), size);
	} else if (size > sizeof(word)) {
		memcpy(&high, out->bytes + field.offset + sizeof(word), sizeof(high));
		buffer_printf(&out->text, "0x%" PRIx64 "%016" PRIx64, high, word);
	} else {
		format_integer(out, type,
		               widen(word >> field.bit_offset,
		                     field.bit_size ? field.bit_size : 8 * size, type->is_signed));
	}
}

char *value_format(const struct parameter *parameter, const struct value_source *source)
{
	const struct type *type = type_complete(parameter->type);
	struct formatter out = {.source = source,
	                        .size = MIN_OF(type->size, (uint64_t)VALUE_SIZE_MAX)};

	if (parameter->location.is_widened)
		out.size = sizeof(double);
	if (!fetch(&out, &parameter->location))
		buffer_printf(&out.text, "?");
	else if (parameter->location.is_widened)
		format_float(&out, (float)float_at(out.bytes, out.size), sizeof(float));
	else
		format_field(&out, (struct type_member){.type = type}, 0);
	return buffer_take(&out.text);
}
