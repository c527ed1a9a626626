/* The functions that tight.c calls. Nothing lies between them, so a last byte that something
 * leads to has no room for a jump. */
#include "asm.inc"

FUNCTION tight_entry
    ret
END tight_entry

FUNCTION tight_exit                 /* Returns 1; its entry has room. */
    mov $1, %eax
    call tight_entry
    ret
END tight_exit

FUNCTION tight_direct
    mov $0, %eax
    {disp32} jmp tight_exit
END tight_direct

FUNCTION tight_indirect             /* Jumps to its argument. */
    mov $0, %eax
    mov %rdi, %rcx
    jmp *%rcx
END tight_indirect

FUNCTION _ZN5tight4takeEPc          /* tight::take(char*) */
    ret
END _ZN5tight4takeEPc

#ifdef NOTIFIER
FUNCTION _dl_debug_state
    ret
END _dl_debug_state
#endif

FUNCTION tight_roomy                /* Returns 1. */
    mov $0, %eax
#ifdef NOTIFIER
    call _dl_debug_state
#endif
    add $0x1000, %eax
    sub $0xfff, %eax
    ret
END tight_roomy
