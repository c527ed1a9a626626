/* The state of a struct vm_speculation: the bytes used, how many are still copying records in, and
 * its stage. It is 0 while the speculation is free. */
#pragma once
#include <stdint.h>

#define VM_SPECULATION_USED UINT64_C(0xffffffff)
#define VM_SPECULATION_WRITER (UINT64_C(1) << 32)
#define VM_SPECULATION_WRITERS (UINT64_C(0xffffff) << 32)
#define VM_SPECULATION_STAGE (UINT64_C(3) << 62)
#define VM_SPECULATION_ACTIVE (UINT64_C(1) << 62)
#define VM_SPECULATION_COMMITTING (UINT64_C(2) << 62)
#define VM_SPECULATION_DISCARDING (UINT64_C(3) << 62)
