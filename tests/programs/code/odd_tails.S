/* The tail calls that odd_tails.c makes. Each function returns n if it takes no branch. */
#include "asm.inc"

FUNCTION near_slow                  /* Never traced; within reach of a two-byte branch. */
    jmp slow
END near_slow

FUNCTION short_if_odd
    test $1, %dil
    jnz near_slow
    mov %rdi, %rax
    ret
END short_if_odd

FUNCTION long_if_odd
    test $1, %dil
    jnz slow
    mov %rdi, %rax
    ret
END long_if_odd

FUNCTION plt_if_odd
    test $1, %dil
    jnz library_slow@PLT
    mov %rdi, %rax
    ret
END plt_if_odd

FUNCTION nested_if_odd              /* A conditional tail call to a traced one. */
    test $1, %dil
    jnz long_if_odd
    mov %rdi, %rax
    ret
END nested_if_odd

FUNCTION never_taken                /* A branch that is not taken is no exit: the call goes on. */
    test %rdi, %rdi
    js slow
    push %rdi
    mov (%rsp), %rdi
    lea 1f(%rip), %rsi
    .cfi_adjust_cfa_offset 8
    call slow
1:  pop %rax
    .cfi_adjust_cfa_offset -8
    ret
END never_taken

FUNCTION through_register
    jmp *%rdx
END through_register

FUNCTION through_table
    jmp *(%rdx,%rcx,8)
END through_table

FUNCTION through_red_zone
    mov %rdx, -8(%rsp)
    jmp *-8(%rsp)
END through_red_zone

FUNCTION falls_through              /* Has no exit of its own. */
    mov %rdi, %rax
    mov %rax, %rdi
END falls_through

FUNCTION fallen_into
    jmp slow
END fallen_into
