/* The address spaces that a script has met, so that their addresses can be named even after they
 * have gone. A process gets a new one at each exec. Space 0 is the kernel's. Thread-safe. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "d/script.h"

struct buffer;
struct layout;
struct spaces;

struct spaces *spaces_create(void);
void spaces_free(struct spaces *spaces);

uint64_t spaces_current(struct spaces *spaces, pid_t pid);
void spaces_end(struct spaces *spaces, pid_t pid); /* at an exec or an exit */
void spaces_learn(struct spaces *spaces, uint64_t number, struct layout *layout); /* accepts NULL */

/* Appends the spaces of live processes in which addresses have been wanted. */
void spaces_list_current(struct spaces *spaces, address_vec *numbers);
pid_t spaces_pid(uint64_t number);

/* An address to stand for a kernel frame of which only the name is known. */
uint64_t spaces_kernel_frame(struct spaces *spaces, const char *name);

/* Appends "module`function+0x10", or less of it for FIELD_FUNCTION and FIELD_MODULE. */
void spaces_name(struct spaces *spaces, uint64_t space, uint64_t addr, bool is_return,
                 enum script_field_kind kind, struct buffer *out);

/* The first address of the function or module, so that a key stands for all of it. */
uint64_t spaces_round(struct spaces *spaces, uint64_t space, uint64_t addr,
                      enum script_field_kind kind);
