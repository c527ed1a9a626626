#include "stacks/runtimes/go/record.h"

#include "arch/x86_64/symbols/decoding.h"
#include "symbols/image.h"
#include "symbols/registers.h"

enum {
	WORD = 8,
	RECORD_SIZE_MAX = 256, /* as far as the status */
};

const unsigned go_goroutine_register = DWARF_R14;

static struct decoding begin(struct image *img, const char *function)
{
	const struct code_range *range = image_range_at(img, image_lookup(img, function));

	return range ? decoding_begin(img, range->addr, range->addr + range->size)
	             : (struct decoding){0};
}

/* The function loops over the slice, so it loads the pointer and the length one after the other. */
static uint64_t find_all(struct image *img)
{
	struct decoding at = begin(img, "runtime.forEachG");
	uint64_t before = 0, addr;

	while (at.left && decoding_next(&at)) {
		const ZydisDecodedOperand *from = &at.operands[1];

		if (at.instruction.mnemonic != ZYDIS_MNEMONIC_MOV ||
		    from->type != ZYDIS_OPERAND_TYPE_MEMORY || from->mem.base != ZYDIS_REGISTER_RIP)
			continue;
		addr = at.addr + at.instruction.length + (uint64_t)from->mem.disp.value;
		if (addr == before + WORD || before == addr + WORD)
			return addr < before ? addr : before;
		before = addr;
	}
	return 0;
}

/* The function changes a goroutine's status with its first compare-and-swap. */
static uint32_t find_status(struct image *img)
{
	struct decoding at = begin(img, "runtime.casgstatus");

	while (at.left && decoding_next(&at)) {
		int64_t offset = at.operands[0].mem.disp.value;

		if (at.instruction.mnemonic == ZYDIS_MNEMONIC_CMPXCHG)
			return offset >= (int64_t)sizeof(struct go_record) &&
			                       offset <= RECORD_SIZE_MAX - 2L * WORD
			               ? (uint32_t)offset
			               : 0;
	}
	return 0;
}

bool machine_find_go_layout(struct image *img, struct go_layout *out)
{
	*out = (struct go_layout){find_all(img), find_status(img)};
	return out->all && out->status_at;
}
