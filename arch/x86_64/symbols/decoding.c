#include "arch/x86_64/symbols/decoding.h"

#include "base/macros.h"
#include "symbols/image.h"

struct decoding decoding_begin(struct image *img, uint64_t start, uint64_t end)
{
	size_t available = 0;
	struct decoding at = {.addr = start, .bytes = image_bytes(img, start, &available)};

	ZydisDecoderInit(&at.decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (at.bytes && end > start)
		at.left = MIN_OF(available, end - start);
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

bool decoding_goes_on(const struct decoding *at)
{
	ZydisMnemonic mnemonic = at->instruction.mnemonic;

	return mnemonic != ZYDIS_MNEMONIC_RET && mnemonic != ZYDIS_MNEMONIC_JMP &&
	       mnemonic != ZYDIS_MNEMONIC_HLT && mnemonic != ZYDIS_MNEMONIC_UD2;
}
