/* Functions that fault inside their first or last five bytes, where nothing else leads. Each
 * returns what its argument points at, plus one. */
#include "asm.inc"

FUNCTION load_early
    push %rbx
    .cfi_adjust_cfa_offset 8
    mov (%rdi), %eax
    add $0x1000, %eax
    sub $0xfff, %eax
    pop %rbx
    .cfi_adjust_cfa_offset -8
    ret
END load_early

FUNCTION load_late
    mov $0, %eax
    inc %eax
    add (%rdi), %eax
    ret
END load_late

FUNCTION jump_to                    /* Its second argument, with its first. */
    mov $0, %eax
    mov %rsi, %rcx
    jmp *%rcx
END jump_to

    .weak yield_to_scheduler
FUNCTION yield_saving_registers     /* Those that the first two need. It skips the red zone. */
    pushf
    push %rax
    push %rdi
    push %rbp
    mov %rsp, %rbp
    and $-16, %rsp
    call yield_to_scheduler
    leave
    pop %rdi
    pop %rax
    popf
    ret $128
END yield_saving_registers

    .weak kept_pc
FUNCTION yield_keeping_pc           /* The same, but it goes on at what kept_pc gives. */
    lea -136(%rsp), %rsp
    pushf
    push %rax
    push %rdi
    push %rbp
    mov %rsp, %rbp
    and $-16, %rsp
    call yield_to_scheduler
    call kept_pc
    mov %rax, %rcx
    leave
    pop %rdi
    pop %rax
    popf
    lea 136(%rsp), %rsp
    jmp *%rcx
END yield_keeping_pc
