/* The operands of a USDT note are text from the traced file. */
#include <stdlib.h>

#include "base/mem.h"
#include "symbols/lookup/usdt.h"
#include "tests/fuzz/image_of.h"
#include "tests/fuzz/sample.h"

int LLVMFuzzerInitialize(void);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct image *img; /* for the operands that name a symbol */

int LLVMFuzzerInitialize(void)
{
	static struct sample sample;

	sample_build(&sample, "");
	img = image_of(sample.bytes, sample.size);
	return 0;
}

static bool is_register(uint8_t number)
{
	return number == DWARF_NO_REGISTER ||
	       (number < DWARF_REGISTER_COUNT && number != DWARF_RIP);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *operands = mem_strndup((const char *)data, size);
	struct usdt_argument arguments[USDT_ARGUMENTS_MAX];
	size_t count =
	        usdt_parse_arguments(&(struct usdt_probe){.operands = operands}, img, arguments);

	if (count > USDT_ARGUMENTS_MAX)
		abort();
	for (const struct usdt_argument *one = arguments; one < arguments + count; one++)
		if (one->operand != USDT_UNREADABLE &&
		    (one->size > 8 || __builtin_popcount(one->size) != 1 ||
		     !is_register(one->base) || !is_register(one->index)))
			abort();
	free(usdt_dashed_name(operands));
	free(operands);
	return 0;
}
