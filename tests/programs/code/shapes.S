/* The awkward functions that shapes.c calls, packed with no padding. */
#include "asm.inc"

FUNCTION one_byte
    ret
END one_byte

FUNCTION one_byte_too
    ret
END one_byte_too

FUNCTION three_bytes
    mov %edi, %eax
    ret
END three_bytes

FUNCTION neighbour                  /* Never traced, and must not be overwritten. */
    lea 1(%rdi), %eax
    ret
END neighbour

FUNCTION two_byte_jump
    jmp neighbour
END two_byte_jump

FUNCTION loop_early                 /* Sums 1..n, branching back to its third byte. */
    xor %eax, %eax
1:  add %edi, %eax
    dec %edi
    jnz 1b
    ret
END loop_early

FUNCTION loop_to_entry              /* Adds 1..n to a sum, branching back to its first byte. */
1:  add %edi, %esi
    dec %edi
    jnz 1b
    mov %esi, %eax
    ret
END loop_to_entry

FUNCTION rip_first                  /* An immediate follows the displacement. */
    addl $3, counter(%rip)
    mov counter(%rip), %eax
    ret
END rip_first

FUNCTION call_first                 /* Returns the address that its own call pushed. */
    call return_address
    ret
END call_first

FUNCTION return_address
    mov (%rsp), %rax
    ret
END return_address

FUNCTION branch_first               /* Returns 1 if its fourth argument is not zero. */
    jrcxz 1f
    mov $1, %eax
    ret
1:  xor %eax, %eax
    ret
END branch_first

FUNCTION table_to_ret               /* Returns 3 - n; only a table leads to its last bytes. */
    lea .Ltable(%rip), %rdx
    movslq (%rdx,%rdi,4), %rcx
    add %rdx, %rcx
    xor %eax, %eax
    jmp *%rcx
0:  inc %eax
1:  inc %eax
2:  inc %eax
3:  ret
END table_to_ret

    .section .rodata
    .balign 4
.Ltable:
    .long 0b - .Ltable, 1b - .Ltable, 2b - .Ltable, 3b - .Ltable

    .lcomm counter, 4
