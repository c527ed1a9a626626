/* The cookies that kernel/programs/uprobes.h takes. Their low half is the owner: a number that the
 * entry and the exits of one function share. */
#pragma once
#include <stdint.h>

#define UPROBES_IS_NOTED (UINT64_C(1) << 32)  /* the function's entry notes its calls */
#define UPROBES_IS_SHARED (UINT64_C(1) << 33) /* so this exit counts only for a noted call */
#define UPROBES_OFFSET_SHIFT 34               /* of the exit, in the function that it is in */
