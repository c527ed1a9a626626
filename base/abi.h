/* Facts of the platform that every layer may need, assembly included.
 *
 * A port supplies:
 *   MIN_PAGE_BYTES        the smallest page, so an aligned span of this size never crosses pages;
 *                         where the real size matters, use page_size()
 *   RED_ZONE_SIZE         how many bytes below the stack pointer code may be using
 *   JUMP_SIZE             the length of the jump to a trampoline, which is the largest patch
 *   CALL_PUSH_SIZE        how far a call moves the stack pointer, to store its return address
 *   SHADOW_STACK_STATUS   how a line of /proc/PID/status begins if there is a shadow stack
 *   ELF_MACHINE           the name in <elf.h> of the processor
 */
#pragma once
#include "base/arch_abi.h"
