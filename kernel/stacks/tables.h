/* Fills the maps that BPF unwinds by (kernel/programs/stacks_data.h). Rules belong to a file, and
 * serve every process. They are made only for the pieces of code that stacks have passed through.
 * One thread at a time makes these calls. */
#pragma once
#include "stacks/stacks.h"

struct frame_chain;
struct kernel_library;
struct tables;

void tables_size_maps(struct kernel_library *library); /* before it is loaded */
struct tables *tables_create(struct kernel_library *library);
void tables_free(struct tables *tables); /* accepts NULL */

/* Gives the rules for the code at an address, or at each frame of a stack that was unwound from a
 * copy. */
void tables_add_address(struct tables *tables, const struct layout *layout, uint64_t addr);
void tables_add_stack(struct tables *tables, const struct stack *stack);

/* Gives the objects of a version. False if some were left out, which later rules may bring in. */
bool tables_add_space(struct tables *tables, uint64_t version, uint64_t space,
                      const struct layout *layout);
void tables_remove_space(struct tables *tables, uint64_t version); /* accepts 0 */

/* Has BPF copy that list of frames with the thread's stacks. */
void tables_add_chain(struct tables *tables, pid_t tid, const struct frame_chain *chain);
