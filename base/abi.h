/* Facts of the platform that every layer may need, assembly included.
 *
 * A port supplies:
 *   ELF_MACHINE     the name in <elf.h> of the processor
 *   RED_ZONE_SIZE   how many bytes below the stack pointer code may be using
 *   JUMP_SIZE       the length of the jump that leads to a trampoline, which is the largest patch
 *   CALL_PUSH_SIZE  how far a call moves the stack pointer, to store its return address there
 */
#pragma once
#include "base/arch_abi.h"
