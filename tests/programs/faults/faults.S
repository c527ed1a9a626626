/* Functions that fault in their first or last bytes. NAME_at is the instruction that faults, and
 * NAME_after the next one. Each returns what it loaded, or what a handler put in rax, plus one. */
#include "asm.inc"

    .macro FAULTS name, instruction:vararg
    .globl \name\()_at, \name\()_after
\name\()_at:
    \instruction
\name\()_after:
    .endm

    .macro ROOM
    lea 4096(%rax), %rax
    lea -4096(%rax), %rax
    .endm

FUNCTION load_first
    FAULTS load_first, mov (%rdi), %eax
    inc %eax
    ROOM
    ret
END load_first

FUNCTION load_second
    push %rbx
    .cfi_adjust_cfa_offset 8
    FAULTS load_second, mov (%rdi), %eax
    inc %eax
    ROOM
    pop %rbx
    .cfi_adjust_cfa_offset -8
    ret
END load_second

FUNCTION load_last
    ROOM
    FAULTS load_last, mov (%rdi), %eax
    inc %eax
    ret
END load_last

FUNCTION load_relative
    FAULTS load_relative, mov guarded(%rip), %eax
    inc %eax
    ROOM
    ret
END load_relative

FUNCTION call_through               /* Its callee is forty_one, which needs no aligned stack. */
    FAULTS call_through, call *8(%rdi)
    inc %eax
    ROOM
    ret
END call_through

FUNCTION jump_through               /* Its callee is forty_two. It can be retried, not skipped. */
    ROOM
    FAULTS jump_through, jmp *16(%rdi)
END jump_through

FUNCTION illegal
    xor %eax, %eax
    FAULTS illegal, ud2
    inc %eax
    ROOM
    ret
END illegal

FUNCTION divide
    xor %ecx, %ecx
    FAULTS divide, div %ecx
    inc %eax
    ROOM
    ret
END divide

FUNCTION forty_one
    mov $41, %eax
    ret
END forty_one

FUNCTION forty_two
    mov $42, %eax
    ret
END forty_two

    .data
    .balign 4096
    .globl guarded
guarded:
    .quad 41, forty_one, forty_two
    .balign 4096
