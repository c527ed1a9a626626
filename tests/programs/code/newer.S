/* Functions with instructions that the decoder lacks. Each returns its argument plus 1000. The
 * last holds bytes that follow no rule, and that never run. */
#include "asm.inc"

    .macro USES name, bytes:vararg
    .balign 16
FUNCTION \name
    lea 1000(%rdi), %rax
    .byte \bytes
    nop
    ret
END \name
    .endm

    USES uses_vex, 0xc4, 0xe2, 0x7f, 0xcc, 0xca     /* vsha512msg1 %xmm2, %ymm1 */
    USES uses_rex2, 0xd5, 0x18, 0x89, 0xc3          /* mov %rax, %r19 */

    .balign 16
FUNCTION uses_tail
    mov $0, %eax
    {disp32} jmp uses_unknown
END uses_tail

    .balign 16
FUNCTION uses_unknown
    lea 1000(%rdi), %rax
    test %rdi, %rdi
    jns 1f
    .byte 0x0f, 0x04
1:  ret
END uses_unknown
