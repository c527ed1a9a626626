/* The kernel's struct pt_regs begins as the one that ptrace gives. */
#include <sys/user.h>

#include "kernel/prologue.h"

#define AT(name) offsetof(struct user_regs_struct, name)

const struct saved_register_offsets saved_register_offsets = {
        .pc = AT(rip),
        .sp = AT(rsp),
        .result = AT(rax),
        .argument_count = 6,
        .arguments = {AT(rdi), AT(rsi), AT(rdx), AT(rcx), AT(r8), AT(r9)},
};
