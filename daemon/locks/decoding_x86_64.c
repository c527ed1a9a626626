#include "daemon/locks/decoding_x86_64.h"

#include "base/macros.h"
#include "symbols/image.h"

struct decoding decoding_begin(struct image *img, uint64_t addr)
{
	const struct code_range *range = image_range_at(img, addr);
	struct decoding at = {0};
	size_t available = 0;

	ZydisDecoderInit(&at.decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (range && (at.bytes = image_bytes(img, range->addr, &available))) {
		at.addr = range->addr;
		at.left = MIN_OF(available, range->size);
	}
	return at;
}

bool decoding_next(struct decoding *at)
{
	if (at->left <= at->instruction.length)
		return false;
	at->addr += at->instruction.length;
	at->bytes += at->instruction.length;
	at->left -= at->instruction.length;
	return ZYAN_SUCCESS(ZydisDecoderDecodeFull(&at->decoder, at->bytes, at->left,
	                                           &at->instruction, at->operands));
}
