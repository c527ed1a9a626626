/* What a script's daemon and its code inside the target share. Freestanding. */
#pragma once
#include "agent/consumers/plockstat.h"
#include "agent/consumers/script_io.h"
#include "agent/system_calls.h"
#include "vm/state.h"

/* What the instance's root leads to. */
struct script_root {
	uint64_t base_ticks, base_ns; /* one moment, on the agent's clock and as `timestamp` */
	uint64_t wall_offset_ns;      /* from timestamp to walltimestamp */
	uint32_t shared;              /* the offset of the struct vm_shared */
	uint32_t goroutines;          /* see agent/consumers/script_goroutines.h; 0 without Go */
	uint32_t step_rules;          /* the offset of the struct step_rules, or 0 */
	uint64_t unserved;            /* firings on threads for which there was no room */

	/* For a guardian whose daemon has died: see analyses/script/salvage.h. */
	uint64_t drains;        /* counts each time that the daemon takes something out */
	uint32_t newest_worker; /* the offset of a struct script_worker_entry */

	/* The offsets of the probes that system calls fire, or 0. */
	uint32_t has_io, io_probes[IO_EVENTS];
	uint32_t call_probes[CALL_LIMIT][2]; /* the entry and the return */
};

/* An instance's constants are the struct vm_program, then this, and then the struct vm_native. */
struct script_traits {
	bool reads_time; /* timestamp or walltimestamp */
	bool reads_arguments;
	bool unwinds;      /* so it needs the registers that calls preserve */
	bool is_intrusive; /* it reads registers by number, or overrides results */
	uint8_t unused[4];
};

static inline uint32_t script_traits_offset(const struct vm_program *program)
{
	return (program->size + 7) & ~7U;
}

struct script_worker_entry {
	uint32_t earlier, worker; /* offsets */
	uint32_t ring_size, table_size;
};

enum {
	SCRIPT_OVERRIDES = 16
};

/* The result that override() was given at a call's entry, and the offset of that probe. */
struct script_override {
	uint64_t sp, value, probe;
};

/* What a thread's root leads to. Blocks are reused, so it is valid only if its facts have the tid.
 */
struct script_thread {
	/* One more than each VM_OBJECT_BIAS, or 0 until the daemon has been asked. */
	uint64_t biases[VM_OBJECT_LIMIT];

	uint32_t override_count;
	struct script_override overrides[SCRIPT_OVERRIDES];

	struct plockstat_call lock_calls[PLOCKSTAT_EVENTS];
	struct io_transfer transfers[2]; /* a read and a write */

	/* Each firing reads these and the thread's facts, so they lie together. */
	uint32_t worker, ring_size, table_size;
	int32_t last_errno;
	uint32_t goroutine_id_at; /* in a goroutine's record; 0 if self-> belongs to the thread */
	uint32_t is_unfiltered;   /* no seccomp filter can object to a system call */
	struct vm_thread vm;
};

/* Nothing waits for room in a thread's buffers. So from this point until the daemon has emptied
 * them, the thread stops at its system calls: that slows it, and uses the daemon's own buffers. */
static inline bool script_buffers_are_crowded(const struct vm_program *program,
                                              const struct vm_buffers *buffers)
{
	const struct vm_worker *worker = buffers->worker;

	return VM_READ(worker->ring_head) - VM_READ(worker->ring_tail) > buffers->ring_size / 4 ||
	       VM_READ(vm_table(program, buffers, VM_READ(worker->table) & 1)->used) >
	               buffers->table_size / 2;
}

static inline bool system_call_failed(int64_t result)
{
	return result < 0 && result >= -4095;
}

/* As in the C library, a call that fails returns -1 and sets errno. */
static inline uint64_t script_shown_result(int64_t result)
{
	return system_call_failed(result) ? UINT64_MAX : (uint64_t)result;
}

static inline void script_set_errno(struct script_thread *thread, int64_t result)
{
	thread->last_errno = system_call_failed(result) ? (int32_t)-result : 0;
}

enum script_operand_kind {
	OPERAND_ZERO,
	OPERAND_UNREADABLE,
	OPERAND_REGISTER,      /* offset + base + index * scale, shifted right by `shift` bits */
	OPERAND_MEMORY,        /* what is at that address */
	OPERAND_THREAD_MEMORY, /* the same, from the thread pointer */
	OPERAND_VECTOR,        /* vector register number `offset` */
	OPERAND_RESULT,        /* at a return */
	OPERAND_OFFSET,        /* of the probed instruction, in its function */
};

/* Where one of a probe's arguments is. Registers are enum register_number, or NO_REGISTER, so a
 * constant is an OPERAND_REGISTER with neither. */
struct script_operand {
	int64_t offset;
	uint8_t kind;
	uint8_t width; /* as vm/program.h encodes it; 0 is a whole word */
	uint8_t base, index, scale, shift;
};

enum script_condition {
	FIRES_ALWAYS,
	FIRES_FOR_LOCK, /* as plockstat_fires says, whose detail is the one operand's offset */
};

/* What a vm_probe's detail leads to. With no operands, the arguments are those of a call. */
struct script_site {
	uint32_t condition;
	uint32_t operand_count;
	struct script_operand operands[];
};

/* A consumer's id is the offset of its vm_probe. It may have these bits too. */
enum {
	/* It only carries out, at the return, what that probe's override() asked for at the entry.
	 */
	SCRIPT_OVERRIDER = 1,
	SCRIPT_CONDITIONAL = 2,  /* its struct script_site has a condition */
	SCRIPT_ANY_REGISTER = 4, /* its operands may be in registers that calls preserve */
	SCRIPT_ID_BITS = SCRIPT_OVERRIDER | SCRIPT_CONDITIONAL | SCRIPT_ANY_REGISTER,
};

/* From this index on, VM_ARGUMENT reads the vector registers. */
enum {
	SCRIPT_VECTOR_SLOT = 1 << 20
};

struct hit;

/* For the agent's other files. The first gives the thread's state, or NULL if no clause can run
 * now. After it has, the second fires the probe at that offset. Arguments past `count` are 0. */
struct script_thread *script_thread_of(struct hit *hit);
void script_fire_with(uint32_t probe, const uint64_t *arguments, unsigned count);

/* The part of script_consume for the moments of a system call. */
void script_consume_call(struct hit *hit, const struct consumer *event);

/* The questions, and their arguments. Each is answered with 0 on failure. To VM_USER_STACK and
 * VM_UCALLER the agent gives unwind_program as the argument, and gets rules for that stack too. */
enum script_question {
	SCRIPT_ASK_THREAD,   /* gives the offset of the asking thread's struct script_thread */
	SCRIPT_ASK_REQUEST,  /* enum vm_request, its argument, the answer's offset and size */
	SCRIPT_ASK_WRITE,    /* to, from, size */
	SCRIPT_ASK_VARIABLE, /* enum vm_variable and its argument; gives its value */
	SCRIPT_ASK_BIAS,     /* the number of a file; gives one more than its bias */
};
