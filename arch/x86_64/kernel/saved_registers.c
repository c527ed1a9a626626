/* The kernel's struct pt_regs begins as the one that ptrace gives. */
#include <sys/user.h>

#include "agent/registers.h"
#include "kernel/prologue.h"

#define AT(name) offsetof(struct user_regs_struct, name)

const struct saved_register_offsets saved_register_offsets = {
        .pc = AT(rip),
        .sp = AT(rsp),
        .result = AT(rax),
        .argument_count = 6,
        .arguments = {AT(rdi), AT(rsi), AT(rdx), AT(rcx), AT(r8), AT(r9)},
        .numbered = {[X86_RAX] = AT(rax),
                     [X86_RCX] = AT(rcx),
                     [X86_RDX] = AT(rdx),
                     [X86_RBX] = AT(rbx),
                     [X86_RSP] = AT(rsp),
                     [X86_RBP] = AT(rbp),
                     [X86_RSI] = AT(rsi),
                     [X86_RDI] = AT(rdi),
                     [X86_R8] = AT(r8),
                     [X86_R9] = AT(r9),
                     [X86_R10] = AT(r10),
                     [X86_R11] = AT(r11),
                     [X86_R12] = AT(r12),
                     [X86_R13] = AT(r13),
                     [X86_R14] = AT(r14),
                     [X86_R15] = AT(r15),
                     [X86_RIP] = AT(rip)},
};
