/* 10,000 functions, many_0000 to many_9999, and the table `many` of them. Each returns n + 1. */
#include "asm.inc"

    .data
    .globl many
many:

    .irpc a, 0123456789
    .irpc b, 0123456789
    .irpc c, 0123456789
    .irpc d, 0123456789
    .text
    .p2align 4
FUNCTION many_\a\b\c\d
    lea 4097(%rdi), %rax
    sub $4096, %rax
    ret
END many_\a\b\c\d
    .data
    .quad many_\a\b\c\d
    .endr
    .endr
    .endr
    .endr
