#include "symbols/dwarf/value.h"

#include <float.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/text.h"
#include "symbols/dwarf/sequence.h"

enum {
	WORD = sizeof(uint64_t),
	UTF8_BYTES_MAX = 4,
	PACKED_LENGTH_MAX = 22, /* of a text that libc++'s string holds in place */
};

struct formatter {
	const struct value_source *source;
	struct buffer text;
};

/* The start of a value. */
struct bytes {
	uint8_t at[VALUE_SIZE_MAX + 2 * WORD]; /* any field can be read as two words */
	size_t size;
};

static size_t read_memory(const struct value_source *source, uint64_t addr, void *out, size_t size)
{
	return source->read ? source->read(source->context, addr, out, size) : 0;
}

/* False if nothing could be read of a value that has some bytes. */
static bool read_bytes(const struct value_source *source, uint64_t addr, size_t size,
                       struct bytes *out)
{
	out->size = read_memory(source, addr, out->at, size);
	return out->size || !size;
}

static bool read_register(const struct value_source *source, unsigned number, void *out,
                          size_t size)
{
	if (number >= DWARF_REGISTER_COUNT || !(source->known >> number & 1))
		return false;
	memcpy(out, &source->registers[number], MIN_OF(size, (size_t)WORD));
	return true;
}

static bool word_at(const struct bytes *bytes, uint64_t offset, uint64_t *word)
{
	if (offset > bytes->size || bytes->size - offset < WORD)
		return false;
	memcpy(word, bytes->at + offset, WORD);
	return true;
}

static bool fetch_registers(const struct value_source *source, const struct location *location,
                            struct bytes *out)
{
	bool has_all = true;

	for (size_t i = 0; location->kind == LOCATION_REGISTERS && i < 2; i++)
		if (location->registers[i] != DWARF_NO_REGISTER)
			has_all &= read_register(source, location->registers[i], out->at + i * WORD,
			                         WORD);
	for (size_t i = 0; location->kind == LOCATION_PARTS && i < location->part_count; i++) {
		const struct location_part *part = &location->parts[i];

		if (part->offset < VALUE_SIZE_MAX)
			has_all &= read_register(source, part->number, out->at + part->offset,
			                         part->size);
	}
	return has_all;
}

static bool fetch(const struct value_source *source, const struct location *location, size_t size,
                  struct bytes *out)
{
	uint64_t addr;

	*out = (struct bytes){.size = location->is_indirect ? WORD : size};
	switch (location->kind) {
	case LOCATION_REGISTERS:
	case LOCATION_PARTS:
		if (!fetch_registers(source, location, out))
			return false;
		break;
	case LOCATION_STACK:
		if (!read_register(source, REGISTER_SP, &addr, WORD) ||
		    !read_bytes(source, addr + (uint64_t)location->value, out->size, out))
			return false;
		break;
	case LOCATION_CONSTANT:
		memcpy(out->at, &location->value, sizeof(location->value));
		break;
	default:
		return false;
	}
	return !location->is_indirect ||
	       (word_at(out, 0, &addr) && read_bytes(source, addr, size, out));
}

/* Adds the UTF-8 character at `bytes`, or else one byte in hex. Returns the bytes that it took. */
static size_t add_character(struct buffer *text, const char *bytes, size_t available)
{
	char character[UTF8_BYTES_MAX + 1] = "";
	const char *end = character;

	memcpy(character, bytes, MIN_OF(available, (size_t)UTF8_BYTES_MAX));
	text_step(&end);
	character[end - character] = 0;
	text_add_printable(text, character);
	return (size_t)(end - character);
}

static void add_escaped(struct buffer *text, const char *bytes, size_t length, char quote)
{
	static const char plain[] = "\n\r\t\\", letters[] = "nrt\\";

	buffer_printf(text, "%c", quote);
	for (size_t i = 0; i < length; i++) {
		const char *known = bytes[i] ? strchr(plain, bytes[i]) : NULL;

		if (known || bytes[i] == quote)
			buffer_printf(text, "\\%c", known ? letters[known - plain] : quote);
		else if (!bytes[i])
			buffer_printf(text, "\\x00");
		else
			i += add_character(text, bytes + i, length - i) - 1;
	}
	buffer_printf(text, "%c", quote);
}

/* Shows text of that length, of which only the first `available` bytes are at hand. */
static void format_text(struct formatter *out, const void *bytes, size_t available, uint64_t length)
{
	size_t shown = MIN_OF(MIN_OF(available, length), (size_t)VALUE_STRING_MAX);

	add_escaped(&out->text, bytes, shown, '"');
	if (shown < length)
		buffer_printf(&out->text, "...");
}

static void format_address(struct formatter *out, uint64_t addr)
{
	buffer_printf(&out->text, addr ? "0x%" PRIx64 : "NULL", addr);
}

static void format_terminated(struct formatter *out, uint64_t addr)
{
	char bytes[VALUE_STRING_MAX + 1];
	size_t size = read_memory(out->source, addr, bytes, sizeof(bytes));
	size_t length = strnlen(bytes, size);

	if (size)
		format_text(out, bytes, size, length + (length == size));
	else
		format_address(out, addr);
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

static void format_field(struct formatter *out, const struct bytes *in, struct type_member field,
                         unsigned depth);

static void format_struct(struct formatter *out, const struct bytes *in,
                          const struct type_member *field, unsigned depth)
{
	size_t count, shown = 0;
	const struct type_member *members = type_members(field->type, &count);
	uint64_t size = type_complete(field->type)->size;

	buffer_printf(&out->text, "{");
	for (; depth < VALUE_NESTING_SHOWN && shown < MIN_OF(count, (size_t)VALUE_FIELDS_SHOWN);
	     shown++) {
		struct type_member member = members[shown];

		member.offset += field->offset;
		buffer_printf(&out->text, "%s%s%s", shown ? ", " : "", member.name,
		              *member.name ? " = " : "");
		format_field(out, in, member, depth + 1);
	}
	/* It may be only declared, or be a Rust enum, which has variants in place of members. */
	if (shown < count || !size || (!count && (size > 1 || !field->type->is_of_c)))
		buffer_printf(&out->text, "%s...", shown ? ", " : "");
	buffer_printf(&out->text, "}");
}

static void format_counted(struct formatter *out, const struct type *element, uint64_t addr,
                           uint64_t length, unsigned depth)
{
	bool is_text = !element || (element->kind == TYPE_INTEGER && element->size == 1);
	uint64_t each = element ? element->size : 1, shown = 0;
	uint64_t most = MIN_OF(length, element ? value_elements_shown(element) : VALUE_STRING_MAX);
	struct bytes elements = {0};

	if (!read_bytes(out->source, addr, most * each, &elements)) {
		format_address(out, addr);
		return;
	}
	if (is_text) {
		format_text(out, elements.at, elements.size, length);
		return;
	}
	buffer_printf(&out->text, "[");
	for (; shown < most && (shown + 1) * each <= elements.size; shown++) {
		buffer_printf(&out->text, "%s", shown ? ", " : "");
		format_field(out, &elements,
		             (struct type_member){.type = element, .offset = shown * each},
		             depth + 1);
	}
	if (shown < length)
		buffer_printf(&out->text, "%s... %" PRIu64 " in all", shown ? ", " : "", length);
	buffer_printf(&out->text, "]");
}

/* False if the bytes that tell where it is are not at hand. */
static bool format_sequence(struct formatter *out, const struct bytes *in,
                            const struct sequence *sequence, uint64_t offset, unsigned depth)
{
	const uint8_t *own = in->at + offset;
	size_t available = MIN_OF(in->size - offset, sequence->size);
	uint64_t addr, length;

	if (sequence->kind == SEQUENCE_PADDED || sequence->kind == SEQUENCE_FIXED) {
		length = strnlen((const char *)own, available);
		if (sequence->kind == SEQUENCE_FIXED || length == available)
			length = sequence->size;
		if (available)
			format_text(out, own, available, length);
		return available;
	}
	if (!word_at(in, offset + sequence->pointer_at, &addr) ||
	    !word_at(in, offset + sequence->length_at, &length))
		return false;
	if (sequence->kind == SEQUENCE_TERMINATED)
		format_terminated(out, addr);
	else if (sequence->kind == SEQUENCE_PACKED && !(*own & 1)) /* the lowest bit means long */
		format_text(out, own + 1, PACKED_LENGTH_MAX, *own / 2);
	else
		format_counted(out, sequence->element, addr, length, depth);
	return true;
}

static void format_scalar(struct formatter *out, const uint8_t *at, const struct type_member *field,
                          uint64_t size)
{
	const struct type *type = field->type;
	uint64_t words[2];

	memcpy(words, at, sizeof(words));
	if (type->kind == TYPE_POINTER)
		format_address(out, words[0]);
	else if (type->kind == TYPE_FLOAT)
		format_float(out, float_at(at, size), size);
	else if (size > WORD)
		buffer_printf(&out->text, "0x%" PRIx64 "%016" PRIx64, words[1], words[0]);
	else
		format_integer(out, type,
		               widen(words[0] >> field->bit_offset, field->bit_size ?: 8 * size,
		                     type->is_signed));
}

static void format_field(struct formatter *out, const struct bytes *in, struct type_member field,
                         unsigned depth)
{
	const struct type *type = field.type;

	if (!type || field.offset > in->size || depth > VALUE_NESTING_SHOWN + 1) {
		buffer_printf(&out->text, "{...}");
		return;
	}
	struct sequence sequence = sequence_of(type);
	uint64_t size = type->size;

	if (field.bit_size)
		size = ALIGN_UP((uint64_t)field.bit_offset + field.bit_size, 8) / 8;
	if (sequence.kind && format_sequence(out, in, &sequence, field.offset, depth))
		return;
	if (!sequence.kind && type->kind == TYPE_STRUCT)
		format_struct(out, in, &field, depth);
	else if (type->kind > TYPE_POINTER || size > in->size - field.offset ||
	         (field.bit_size && size > WORD))
		buffer_printf(&out->text, "{...}");
	else
		format_scalar(out, in->at + field.offset, &field, size);
}

/* A string that is passed by pointer or reference is shown alone, as a C string is. */
static void format_pointee(struct formatter *out, const struct type *pointee, uint64_t addr)
{
	struct bytes bytes = {0};
	bool is_read = addr && read_bytes(out->source, addr, value_size_shown(pointee), &bytes);

	if (!is_read || pointee->kind != TYPE_STRUCT || !sequence_of(pointee).kind) {
		format_address(out, addr);
		buffer_printf(&out->text, "%s", is_read ? " -> " : "");
	}
	if (is_read)
		format_field(out, &bytes, (struct type_member){.type = pointee}, 0);
}

/* A Fortran string whose length is in another parameter. */
static void format_with_length(struct formatter *out, const struct parameter *length,
                               const struct bytes *text)
{
	struct bytes bytes;
	uint64_t count;

	if (!fetch(out->source, &length->location, WORD, &bytes) || !word_at(&bytes, 0, &count))
		buffer_printf(&out->text, "?");
	else
		format_text(out, text->at, text->size, widen(count, 8 * length->type->size, false));
}

char *value_format(const struct parameter *parameter, const struct value_source *source)
{
	const struct location *location = &parameter->location;
	const struct type *type = parameter->type;
	const struct type *pointee = source->shows_pointees ? value_pointee(type) : NULL;
	struct formatter out = {.source = source};
	struct bytes bytes;
	uint64_t addr;

	if (!sequence_of(type).kind)
		type = type_complete(type);
	if (!fetch(source, location, location->is_widened ? sizeof(double) : value_size_shown(type),
	           &bytes))
		buffer_printf(&out.text, "?");
	else if (location->is_widened)
		format_float(&out, (float)float_at(bytes.at, sizeof(double)), sizeof(float));
	else if (parameter->length)
		format_with_length(&out, parameter->length, &bytes);
	else if (pointee && word_at(&bytes, 0, &addr))
		format_pointee(&out, pointee, addr);
	else
		format_field(&out, &bytes, (struct type_member){.type = type}, 0);
	return buffer_take(&out.text);
}
