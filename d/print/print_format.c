/* The conversions of printf(), printa(), system() and freopen(). */
#include <stdio.h>
#include <time.h>

#include "base/clock.h"
#include "d/print/printer_private.h"
#include "vm/vm.h"

static void add_escaped(struct buffer *out, const uint8_t *bytes, size_t size)
{
	static const char special[] = "\a\b\f\n\r\t\v\"\\", letters[] = "abfnrtv\"\\";

	for (size_t i = 0; i < size; i++) {
		const char *found = bytes[i] ? strchr(special, bytes[i]) : NULL;

		if (found)
			buffer_printf(out, "\\%c", letters[found - special]);
		else if (bytes[i] < ' ' || bytes[i] > '~')
			buffer_printf(out, bytes[i] ? "\\%03o" : "\\%o", bytes[i]);
		else
			buffer_add(out, &bytes[i], 1);
	}
}

static void add_time(struct buffer *out, char conversion, uint64_t ns)
{
	time_t seconds = (time_t)(ns / NS_PER_S);
	struct tm parts;
	char text[64] = "";

	if (localtime_r(&seconds, &parts))
		strftime(text, sizeof(text),
		         conversion == 'Y' ? "%Y %b %e %T" : "%a, %d %b %Y %T %Z", &parts);
	buffer_printf(out, "%s", text);
}

static void add_integer(struct buffer *out, const struct script_format *format,
                        const struct value *value)
{
	const struct script_field *field = value->field;
	char conversion = format->conversion, specification[32];

	if (conversion == 'd' && !field->is_signed)
		conversion = 'u';
	if (conversion == 'p')
		conversion = 'x';
	bool is_signed = conversion == 'd' || conversion == 'i';
	unsigned size = format->narrow_size ? format->narrow_size : shown_size(value, is_signed);

	snprintf(specification, sizeof(specification), "%%%s*.*l%c", format->flags, conversion);
	buffer_printf(out, specification, MAX_OF(format->width, 0), format->precision,
	              vm_extend(value_word(value, 0), size | (is_signed ? VM_SIGNED : 0)));
}

static void add_float(struct buffer *out, const struct script_format *format,
                      const struct value *value)
{
	char specification[32];

	snprintf(specification, sizeof(specification), "%%%s*.*L%c", format->flags,
	         format->conversion);
	buffer_printf(out, specification, MAX_OF(format->width, 0), format->precision,
	              float_of(value->bytes, value->size));
}

static void add_words(struct printer *printer, struct buffer *out,
                      const struct script_format *format, const struct value *value)
{
	struct value part = *value;
	uint8_t character[2] = {value->bytes[0], 0};

	switch (format->conversion) {
	case 'c':
		part.bytes = character;
		part.size = 1;
		print_text(printer, out, &part);
		break;
	case 'C':
		add_escaped(out, character, 1);
		break;
	case 's':
	case 'S':
		part.size =
		        strnlen((const char *)part.bytes,
		                format->precision > 0 ? MIN_OF(part.size, (size_t)format->precision)
		                                      : part.size);
		if (format->conversion == 's')
			print_text(printer, out, &part);
		else
			add_escaped(out, part.bytes, part.size);
		break;
	case 'a':
	case 'A':
		if (value->field->kind != FIELD_INTEGER)
			print_symbol(printer, out, value);
		else
			printer->source.name_address(
			        printer->source.context,
			        format->conversion == 'A' ? printer->target_space : 0,
			        value_word(value, 0), false, FIELD_ADDRESS, out);
		break;
	default:
		add_time(out, format->conversion, value_word(value, 0));
	}
}

void print_conversion(struct printer *printer, struct buffer *out,
                      const struct script_format *format, const struct value *value)
{
	struct buffer words = {0};

	if (strchr("diouxXp", format->conversion)) {
		add_integer(out, format, value);
	} else if (strchr("eEfgG", format->conversion)) {
		add_float(out, format, value);
	} else if (format->conversion == 'k') {
		print_stack(printer, out, value,
		            format->width < 0 ? (int)printer->options->stackindent : format->width);
	} else {
		add_words(printer, &words, format, value);
		int gap = MAX_OF(format->width - (int)words.size, 0);
		bool left = strchr(format->flags, '-');

		buffer_printf(out, "%*s", left ? 0 : gap, "");
		buffer_add(out, buffer_text(&words), words.size);
		buffer_printf(out, "%*s", left ? gap : 0, "");
		buffer_free(&words);
	}
}

struct script_format resolve_stars(const struct script_format *format, const struct value **values)
{
	struct script_format copy = *format;

	if (format->width_is_argument) {
		int64_t width = (int32_t)value_word((*values)++, 0);

		if (width < 0 && !strchr(copy.flags, '-'))
			copy.flags[strlen(copy.flags)] = '-';
		copy.width = (int)MIN_OF(width < 0 ? -width : width, SCRIPT_WIDTH_LIMIT);
	}
	if (format->precision_is_argument) {
		int32_t precision = (int32_t)value_word((*values)++, 0);

		copy.precision = precision < 0 ? -1 : MIN_OF(precision, SCRIPT_WIDTH_LIMIT);
	}
	return copy;
}

void print_formatted(struct printer *printer, struct buffer *out,
                     const struct script_format *format, const struct value *values)
{
	for (; format; format = format->next) {
		buffer_add(out, format->text, strlen(format->text));
		if (format->conversion) {
			struct script_format whole = resolve_stars(format, &values);

			print_conversion(printer, out, &whole, values++);
		}
	}
}

/* The quote that is open at the end of a shell's text, or 0. */
static char open_quote(const char *text)
{
	char quote = 0, outer[32];
	size_t depth = 0;

	for (; *text; text++) {
		if (*text == '\\' && quote != '\'' && text[1]) {
			text++;
		} else if (*text == quote) {
			quote = 0;
		} else if (!quote && (*text == '\'' || *text == '"')) {
			quote = *text;
		} else if (quote != '\'' && text[0] == '$' && text[1] == '(' &&
		           depth < sizeof(outer)) {
			outer[depth++] = quote;
			quote = 0;
		} else if (!quote && *text == ')' && depth) {
			quote = outer[--depth];
		}
	}
	return quote;
}

/* A string value is never pasted into the command. The command refers to it as a parameter, so that
 * the shell cannot take it for syntax. A constant is taken from the script and not from the record,
 * which a target could forge. */
void print_command(struct printer *printer, struct buffer *out, const struct script_format *format,
                   const struct value *values)
{
	struct buffer parameters = {0};

	for (unsigned count = 0; format; format = format->next) {
		buffer_add(out, format->text, strlen(format->text));
		if (!format->conversion)
			break;
		struct script_format whole = resolve_stars(format, &values);
		struct value value = *values++;
		const char *literal = value.field->literal;

		if (literal)
			value = (struct value){value.field, (const uint8_t *)literal,
			                       strlen(literal)};
		if (literal || strchr("diouxXpeEfgG", format->conversion)) {
			print_conversion(printer, out, &whole, &value);
			continue;
		}
		char quote = open_quote(buffer_text(out));
		size_t start = parameters.size;

		buffer_printf(out,
		              quote == '"' ? "${%u}"
		              : quote      ? "'\"${%u}\"'"
		                           : "\"${%u}\"",
		              ++count);
		print_conversion(printer, &parameters, &whole, &value);
		parameters.size = start + strlen(buffer_text(&parameters) + start);
		buffer_add(&parameters, "", 1);
	}
	buffer_add(out, "", 1);
	buffer_add(out, buffer_text(&parameters), parameters.size);
	buffer_free(&parameters);
}
