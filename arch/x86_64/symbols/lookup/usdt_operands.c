/* A USDT argument is SIZE@OPERAND, where the operand is as the compiler wrote it for the assembler:
 *
 *   $SUM   %REGISTER   [%fs:][SUM][(%BASE[,%INDEX[,SCALE]])]
 *
 * and a SUM adds and subtracts numbers and at most one symbol, which @tpoff marks
 * as thread-local. */
#include "symbols/lookup/usdt.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "symbols/lookup/usdt_names.h"

/* Where the names in an operand are looked up. */
struct scope {
	struct image *img;
	uint64_t site;
};

static bool accept_text(const char **at, const char *text)
{
	if (!starts_with(*at, text))
		return false;
	*at += strlen(text);
	return true;
}

static bool lookup_register(const char *name, uint8_t *number, uint8_t *shift)
{
	/* In DWARF's order; the last of each of the first four is its second byte. */
	static const char *const names[][5] = {
	        {"rax", "eax", "ax", "al", "ah"}, {"rdx", "edx", "dx", "dl", "dh"},
	        {"rcx", "ecx", "cx", "cl", "ch"}, {"rbx", "ebx", "bx", "bl", "bh"},
	        {"rsi", "esi", "si", "sil", ""},  {"rdi", "edi", "di", "dil", ""},
	        {"rbp", "ebp", "bp", "bpl", ""},  {"rsp", "esp", "sp", "spl", ""}};
	bool is_vector = accept_text(&name, "xmm");
	char *end;

	for (size_t i = 0; i < ARRAY_SIZE(names) * 5 && *name && !is_vector; i++) {
		if (!strcmp(name, names[i / 5][i % 5])) {
			*number = (uint8_t)(i / 5);
			*shift = i % 5 == 4 ? 8 : 0;
			return true;
		}
	}
	if ((!is_vector && !accept_text(&name, "r")) || !isdigit((unsigned char)*name))
		return false;
	unsigned long index = strtoul(name, &end, 10);

	*number = (uint8_t)(is_vector ? DWARF_XMM0 + index : index);
	if (index > 15)
		return false;
	return is_vector ? !*end : index >= 8 && (!*end || (strchr("dwbl", *end) && !end[1]));
}

static bool parse_register(const char **at, uint8_t *number, uint8_t *shift)
{
	char name[8] = "";
	size_t length = 0;

	if (!accept_text(at, "%"))
		return false;
	while (isalnum((unsigned char)**at) && length < sizeof(name) - 1)
		name[length++] = *(*at)++;
	return lookup_register(name, number, shift);
}

static bool parse_address_register(const char **at, uint8_t *number)
{
	uint8_t shift = 0;

	return parse_register(at, number, &shift) && !shift && *number < DWARF_RIP;
}

static bool parse_symbol(const char **at, const struct scope *scope, uint64_t *addr,
                         bool *needs_bias)
{
	size_t length = 0;

	while ((*at)[length] &&
	       (isalnum((unsigned char)(*at)[length]) || strchr("_.$", (*at)[length])))
		length++;
	char *name = mem_strndup(*at, length);

	*at += length;
	*needs_bias = !accept_text(at, "@tpoff") && !accept_text(at, "@TPOFF");
	*addr = 0;
	if (length)
		*addr = *needs_bias
		                ? operand_address(scope->img, scope->site, name)
		                : (uint64_t)operand_thread_offset(scope->img, scope->site, name);
	free(name);
	return *addr != 0;
}

static bool parse_sum(const char **at, const struct scope *scope, struct usdt_argument *argument)
{
	uint64_t sum = 0, term;
	char *end;

	do {
		bool is_negative = false;

		for (; **at == '+' || **at == '-'; ++*at)
			is_negative ^= **at == '-';
		if (isdigit((unsigned char)**at)) {
			term = strtoull(*at, &end, 0);
			*at = end;
		} else if (is_negative || argument->needs_bias ||
		           !parse_symbol(at, scope, &term, &argument->needs_bias)) {
			return false;
		}
		sum += is_negative ? -term : term;
	} while (**at == '+' || **at == '-');
	argument->offset = (int64_t)sum;
	return true;
}

static bool parse_memory(const char **at, const struct scope *scope, struct usdt_argument *argument)
{
	argument->needs_thread_pointer = accept_text(at, "%fs:");
	if (**at != '(' && !parse_sum(at, scope, argument))
		return false;
	if (accept_text(at, "(%rip)")) /* "symbol(%rip)" is the symbol's own address */
		return argument->needs_bias;
	if (!accept_text(at,
	                 "(")) /* a bare number is a constant in Intel's syntax, not an address */
		return argument->needs_bias || argument->needs_thread_pointer;
	if (**at != ',' && !parse_address_register(at, &argument->base))
		return false;
	if (accept_text(at, ",") && !parse_address_register(at, &argument->index))
		return false;
	if (accept_text(at, ",")) {
		if (!**at || !strchr("1248", **at))
			return false;
		argument->scale = (uint8_t)(*(*at)++ - '0');
	}
	return accept_text(at, ")");
}

/* The oldest notes give no size. */
static bool parse_size(const char **at, struct usdt_argument *argument)
{
	const char *rest = *at;
	bool is_signed = accept_text(&rest, "-");
	char *end;

	if (!isdigit((unsigned char)*rest))
		return true;
	unsigned long size = strtoul(rest, &end, 10);

	rest = end;
	bool is_float = accept_text(&rest, "f");

	if (!accept_text(&rest, "@"))
		return true;
	*at = rest;
	if (size != 1 && size != 2 && size != 4 && size != 8)
		return false;
	argument->size = (uint8_t)size;
	argument->is_signed = is_signed;
	argument->is_float = is_float;
	return true;
}

static struct usdt_argument parse_argument(const char *at, const struct scope *scope)
{
	const struct usdt_argument unreadable = {
	        .size = 8, .base = DWARF_NO_REGISTER, .index = DWARF_NO_REGISTER, .scale = 1};
	struct usdt_argument argument = unreadable;
	bool is_valid = parse_size(&at, &argument);

	if (accept_text(&at, "$")) {
		argument.operand = USDT_CONSTANT;
		is_valid &= parse_sum(&at, scope, &argument);
	} else if (*at == '%' && !strchr(at, ':')) {
		argument.operand = USDT_REGISTER;
		is_valid &= parse_register(&at, &argument.base, &argument.shift);
	} else {
		argument.operand = USDT_MEMORY;
		is_valid &= parse_memory(&at, scope, &argument);
	}
	return is_valid && !*at ? argument : unreadable;
}

/* Spaces part the arguments, except inside parentheses, where they are dropped. */
static char *next_word(const char **at)
{
	char *word = mem_zalloc(strlen(*at) + 1), *out = word;

	for (bool is_inside = false; **at && (is_inside || **at != ' '); ++*at) {
		is_inside = **at == '(' || (is_inside && **at != ')');
		if (**at != ' ')
			*out++ = **at;
	}
	return word;
}

size_t usdt_parse_arguments(const struct usdt_probe *probe, struct image *img,
                            struct usdt_argument arguments[USDT_ARGUMENTS_MAX])
{
	const char *operands = probe->operands;
	size_t count = 0;

	while (*(operands += strspn(operands, " ")) && count < USDT_ARGUMENTS_MAX) {
		char *word = next_word(&operands);

		arguments[count++] = parse_argument(word, &(struct scope){img, probe->addr});
		free(word);
	}
	return count;
}
