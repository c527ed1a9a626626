/* What the code of a C library's lock functions tells about its locks. */
#include "analyses/locks/functions.h"

#include <stdlib.h>
#include <string.h>

#include "agent/consumers/libc_lock_layout.h"
#include "arch/x86_64/symbols/decoding.h"
#include "base/strings.h"
#include "symbols/image.h"

enum {
	NEW_RWLOCKS_SINCE = 25, /* glibc 2.25 */
};

/* The old unlock looks at the count of queued writers, where the new layout has padding. */
static bool unlock_counts_writers(struct image *img)
{
	const struct code_range *unlock =
	        image_range_at(img, image_lookup(img, "pthread_rwlock_unlock"));

	if (!unlock)
		return false;
	struct decoding at = decoding_begin(img, unlock->addr, unlock->addr + unlock->size);

	while (decoding_next(&at))
		for (unsigned i = 0; i < at.instruction.operand_count_visible; i++) {
			const ZydisDecodedOperand *operand = &at.operands[i];

			if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
			    operand->mem.type == ZYDIS_MEMOP_TYPE_MEM &&
			    operand->mem.base != ZYDIS_REGISTER_RSP &&
			    operand->mem.disp.value == OLD_RWLOCK_QUEUED_WRITERS * sizeof(uint32_t))
				return true;
		}
	return false;
}

bool lock_functions_have_old_rwlocks(struct image *img)
{
	static const char prefix[] = "libpthread-2.";
	const char *name = image_name(img);

	if (starts_with(name, prefix))
		return strtol(name + strlen(prefix), NULL, 10) < NEW_RWLOCKS_SINCE;
	return unlock_counts_writers(img);
}
