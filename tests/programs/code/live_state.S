/* For live_state.c: loads `before` into the machine, calls inert, and stores it all in `after`. */
#include "asm.inc"

#define FLAGS 0
#define GENERAL 8
#define RED_ZONE 128
#define VECTOR 240
#define REGISTERS rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15

FUNCTION inert                      /* Changes nothing, and has room for a jump at both ends. */
    .rept 3
    {disp32} lea 0(%rax), %rax
    .endr
    ret
END inert

FUNCTION round_trip
    .irp reg, rbx, rbp, r12, r13, r14, r15, rax
    push %\reg
    .cfi_adjust_cfa_offset 8
    .endr
    pushq before + FLAGS(%rip)
    popfq
    .irp i, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13
    mov before + RED_ZONE + 8 * \i(%rip), %rax
    mov %rax, -16 - 8 * \i(%rsp)
    .endr
    .irp i, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vmovdqu before + VECTOR + 32 * \i(%rip), %ymm\i
    .endr
    .set offset, GENERAL
    .irp reg, REGISTERS
    mov before + offset(%rip), %\reg
    .set offset, offset + 8
    .endr

    call inert

    .set offset, GENERAL
    .irp reg, REGISTERS
    mov %\reg, after + offset(%rip)
    .set offset, offset + 8
    .endr
    .irp i, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    vmovdqu %ymm\i, after + VECTOR + 32 * \i(%rip)
    .endr
    .irp i, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13
    mov -16 - 8 * \i(%rsp), %rax
    mov %rax, after + RED_ZONE + 8 * \i(%rip)
    .endr
    pushfq
    popq after + FLAGS(%rip)
    vzeroupper
    .irp reg, rax, r15, r14, r13, r12, rbp, rbx
    pop %\reg
    .cfi_adjust_cfa_offset -8
    .endr
    ret
END round_trip
