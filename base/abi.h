/* Facts of the platform that every layer may need, assembly included.
 *
 * A port supplies RED_ZONE_SIZE: how many bytes below the stack pointer code may be using. */
#pragma once
#include "base/arch_abi.h"
