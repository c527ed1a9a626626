/* 1,000 functions, part_000 to part_999, and the table `parts` of them. Each returns n + 1. They
 * have pages of their own, from parts_start to parts_end, which also hold `unprobed`. */
#include "asm.inc"

    .data
    .globl parts, parts_start, parts_end
parts:

    .text
    .p2align 12
parts_start:
    .irpc a, 0123456789
    .irpc b, 0123456789
    .irpc c, 0123456789
    .text
    .p2align 5
FUNCTION part_\a\b\c
    lea 4097(%rdi), %rax
    sub $4096, %rax
    ret
END part_\a\b\c
    .data
    .quad part_\a\b\c
    .endr
    .endr
    .endr

    .text
    .p2align 5
FUNCTION unprobed
    mov $1, %eax
    ret
END unprobed
    .p2align 12
parts_end:
