/* Functions that attach_in_window.c keeps a thread inside, within their first and last bytes. */
#include "asm.inc"

FUNCTION spin_until                 /* Spins while *rdi is zero. */
    nop
1:  cmpl $0, (%rdi)
    je 1b
    ret
END spin_until

FUNCTION raw_read                   /* read(2), whose restart steps back two bytes. */
    xor %eax, %eax
    syscall
    nop
    ret
END raw_read

FUNCTION call_early                 /* Its callee returns to its fourth byte. */
    push %rax
    .cfi_adjust_cfa_offset 8
    call *%rdi
    pop %rcx
    .cfi_adjust_cfa_offset -8
    ret
END call_early
