/* The goroutines of a running process, read without stopping it. Thread-safe. */
#pragma once
#include "stacks/stacks.h"

struct go_process {
	pid_t pid;
	struct layout *layout; /* borrowed */
	uint64_t all;          /* the address of the slice of all goroutines */
	uint32_t status_at;
};

enum goroutine_state {
	GOROUTINE_GONE,
	GOROUTINE_RUNNING,        /* only its thread knows where it is */
	GOROUTINE_IN_SYSTEM_CALL, /* or in C; it has a thread */
	GOROUTINE_PARKED,         /* it waits for an event or for a thread, and has none */
};

struct goroutine {
	uint64_t record, id;
	uint64_t stack_low, stack_high, sp, pc;
	enum goroutine_state state;
	bool is_runnable; /* it is parked, and waits only for a thread */
};

/* False if the process has no Go that sonde can read. The first call on a file reads its symbols,
 * and tells the user if its version is unknown. */
bool go_process_find(pid_t pid, struct layout *layout, struct go_process *out);

/* Where a goroutine's record has its id, in a Go program; 0 if that is unknown. Also slow once. */
uint32_t go_id_offset(struct image *img);

/* The addresses of the records, some of which are of goroutines that have ended. The caller frees
 * the array. It takes every `stride`th from `first` on. */
uint64_t *go_process_records(const struct go_process *process, size_t first, size_t stride,
                             size_t *count);
size_t go_process_count(const struct go_process *process);

struct goroutine goroutine_read(const struct go_process *process, uint64_t record);

/* Copies the stack of one that is parked or in a system call. False, with nothing to free, if it
 * has moved on meanwhile. */
bool goroutine_copy_stack(const struct go_process *process, const struct goroutine *goroutine,
                          struct stack_copy *out);

/* Whether the runtime started that stack's goroutine for its own work. */
bool goroutine_is_internal(const struct stack *stack);

/* The symbol of the function that a frame is in, or "". */
const char *go_function_of(const struct stack *stack, size_t frame);
