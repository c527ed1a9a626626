/* A 32-bit program with no libc: prints "ready" and reads its input to the end. */
    .globl _start
_start:
    mov $4, %eax                    /* write(1, ready, 6) */
    mov $1, %ebx
    mov $ready, %ecx
    mov $6, %edx
    int $0x80
1:  mov $3, %eax                    /* read(0, ready, 6) */
    xor %ebx, %ebx
    int $0x80
    test %eax, %eax
    jg 1b
    mov $1, %eax                    /* exit(0) */
    int $0x80

    .data
ready:
    .ascii "ready\n"
    .section .note.GNU-stack, "", @progbits
