/* Names addresses after the event, in DTrace's form, even if their process has ended. This is for
 * stacks and addresses that are kept as plain numbers, as a script's are, and so cannot be
 * interned.
 *
 * Such an address goes with the number of its address space. A process gets a new space at each
 * exec, and space 0 is the kernel's. Thread-safe. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "base/vec.h"

struct buffer;
struct layout;
struct spaces;
struct stack;

enum address_form {
	AS_ADDRESS,  /* module`function+0x10 */
	AS_FUNCTION, /* module`function */
	AS_MODULE,
};

struct spaces *spaces_create(void);
void spaces_free(struct spaces *spaces);

uint64_t spaces_current(struct spaces *spaces, pid_t pid);
void spaces_end(struct spaces *spaces, pid_t pid); /* at an exec or an exit */

/* Tells what a space has loaded, and retains the layout if that is news. Accepts NULL. */
void spaces_learn(struct spaces *spaces, uint64_t number, struct layout *layout);

/* For spaces that another keeps: `find` gives one's layout, retained, or NULL. Set it before the
 * first name is asked for. */
void spaces_set_finder(struct spaces *spaces,
                       struct layout *(*find)(void *context, uint64_t number), void *context);

/* Appends the spaces of the live processes for which a layout has been learnt. */
void spaces_list_current(struct spaces *spaces, address_vec *numbers);
pid_t spaces_pid(uint64_t number);

/* Makes up an address for a kernel frame of which only the name is known. */
uint64_t spaces_kernel_frame(struct spaces *spaces, const char *name);

/* Gives the addresses of the frames that a stack shows, and returns their number. It makes up an
 * address for each of a runtime's frames. */
size_t spaces_stack(struct spaces *spaces, const struct stack *stack, uint64_t *out,
                    size_t capacity);

/* Appends an address's name. A return address is named for the call before it. */
void spaces_name(struct spaces *spaces, uint64_t space, uint64_t addr, bool is_return,
                 enum address_form form, struct buffer *out);

/* The same for a frame of a stack. Each function that is inlined there comes first, on a line of
 * its own. `with_line` adds "(file.c:12)" to the address's name. It reads debug information. */
void spaces_name_frames(struct spaces *spaces, uint64_t space, uint64_t addr, bool is_return,
                        bool with_line, struct buffer *out);

/* The first address of the function or module, so that a key stands for all of it. */
uint64_t spaces_round(struct spaces *spaces, uint64_t space, uint64_t addr, enum address_form form);
