/* A library with a system call instruction of its own, which its constructor runs too. With
 * -DBARE, the instruction begins a function. With -DOLD_GATE, it also has a 32-bit call. */
	.text
	.globl own_call
	.type own_call, @function
own_call:
	mov $111, %eax /* getpgrp */
#ifdef BARE
	jmp bare
	.size own_call, . - own_call
	.type bare, @function
bare:
	syscall
	ret
	.size bare, . - bare
#else
	syscall
	add $0x10000, %rax
	ret
	.size own_call, . - own_call
#endif

#ifdef OLD_GATE
	.type old_gate, @function
old_gate:
	mov $20, %eax
	int $0x80
	ret
	.size old_gate, . - old_gate
#endif

	.section .init_array, "aw"
	.quad own_call
	.section .note.GNU-stack, "", @progbits
