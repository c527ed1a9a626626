/* The distinct waits, and the places where threads were seen running. Each has a number, from 1 up.
 *
 * One thread at a time may add causes while another names them. */
#pragma once
#include <stdint.h>

#include "report/kinds/time_why.h"

struct causes;
struct image;
struct stack;

struct cause_facts {
	long system_call; /* negative if there is none */
	const char *on;   /* or NULL */
	int holder;

	/* A lock's address, whose name is added to `on`: in the process and, if the lock is a
	 * variable, in its file. */
	uint64_t lock, lock_in_image;
	struct image *image;
	bool is_inside_lock; /* the address is somewhere in it, and not its start */
};

struct causes *causes_create(void);
void causes_free(struct causes *causes);

/* These copy what they keep. They return 0 once there is no room for a new cause. */
uint32_t causes_add_wait(struct causes *causes, const struct cause_facts *facts,
                         const struct stack *stack);
uint32_t causes_add_running(struct causes *causes, const struct stack *stack);
uint32_t causes_with_stack(struct causes *causes, uint32_t wait, const struct stack *stack);
uint32_t causes_without_target(struct causes *causes, uint32_t wait);

/* A cause as a report has it, with no time. It is borrowed. The first call for each is slow. */
const struct report_cause *causes_name(struct causes *causes, uint32_t number);

/* For the thread that names them: lets go of the files that no process has any more. */
void causes_trim(struct causes *causes);
