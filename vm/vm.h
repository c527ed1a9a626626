/* The D virtual machine. It is freestanding, has no data of its own, and needs under 6 KB of
 * stack, so that it can run inside the target as well as in the daemon. */
#pragma once
#include "vm/state.h"

struct vm_context;

/* What the machine needs from its host, which is the agent or the daemon. Each function returns
 * false on failure, and the clause then faults. A host finds its own data by embedding the context
 * in it. */
struct vm_host {
	bool (*read)(struct vm_context *context, uint64_t address, void *out, size_t size);
	bool (*write)(struct vm_context *context, uint64_t address, const void *bytes, size_t size);
	bool (*variable)(struct vm_context *context, enum vm_variable variable, uint64_t index,
	                 uint64_t *value);
	/* `answer` points to `size` zeroed bytes, aligned to 8. */
	bool (*request)(struct vm_context *context, enum vm_request request, uint64_t argument,
	                void *answer, size_t size);
};

struct vm_context {
	const struct vm_program *program;
	struct vm_shared *shared;
	struct vm_thread *thread;
	struct vm_buffers buffers;
	struct vm_host host;
	enum vm_phase phase; /* clauses run only while the script is in this phase */
};

/* Runs the clauses of the probe at that offset, and ERROR's after each fault. */
void vm_fire(struct vm_context *context, uint32_t probe);

/* The result of an instruction from VM_ADD to VM_LAST_BINARY. The divisor must not be 0. */
uint64_t vm_arithmetic(enum vm_op op, uint64_t left, uint64_t right);

static inline bool vm_is_division(enum vm_op op)
{
	return op >= VM_SDIV && op <= VM_UREM;
}

/* Truncates a value to a width, and then extends it to 64 bits by its sign or by zeros. */
static inline uint64_t vm_extend(uint64_t value, unsigned width)
{
	unsigned shift = (64 - 8 * VM_WIDTH_SIZE(width)) & 63;

	if (width & VM_SIGNED)
		return (uint64_t)((int64_t)(value << shift) >> shift);
	return value << shift >> shift;
}
