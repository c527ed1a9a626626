/* A library of 50,000 functions, wide_00000 to wide_49999, each with five ways out. */
#include "asm.inc"

    .irpc a, 01234
    .irpc b, 0123456789
    .irpc c, 0123456789
    .irpc d, 0123456789
    .irpc e, 0123456789
    .p2align 4
FUNCTION wide_\a\b\c\d\e
    .rept 4
    lea 4096(%rdi,%rdi,2), %rax
    cmp %rax, %rsi
    jne 1f
    add $1000, %rax
    ret
1:  xor %rax, %rdi
    .endr
    add $2000, %rax
    ret
END wide_\a\b\c\d\e
    .endr
    .endr
    .endr
    .endr
    .endr
