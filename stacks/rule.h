/* How to step from a frame to its caller's with only the stack pointer and the frame pointer, in
 * few enough bytes for a table in the kernel. Freestanding. */
#pragma once
#include <stdint.h>

/* A frame's base is the stack pointer as it was before the call. */
enum unwind_rule_kind {
	RULE_UNKNOWN,   /* only the full unwinder can take the step */
	RULE_OUTERMOST, /* there is no caller */
	RULE_FROM_SP,   /* the base is the stack pointer and `words` */
	RULE_FROM_FP,   /* likewise, from the frame pointer */
	RULE_REALIGNED, /* it is kept at that place, and the caller's frame pointer at this one's */
	RULE_IN_GO,     /* as RULE_FROM_SP, but the stack ends unless that leads into a file */
	RULE_SIGNAL,    /* the interrupted registers are on the stack */
};

struct unwind_rule {
	uint8_t kind;
	uint8_t saved_fp; /* how many words below the base the caller's is; 0 if it has not changed
	                   */
	int16_t words;
};
