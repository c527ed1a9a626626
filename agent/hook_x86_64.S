/* The way from a trampoline into the agent and back. */
#include <asm/unistd.h>

#include "agent/hook_x86_64.h"

#define CONFIG(field) agent_config + CONFIG_##field(%rip)

	.section .header, "ax"
start:
	.irp label, hook, hook_entry, hook_return, gs_read, entry_gs_read, return_gs_read, by_tid
	.long \label - start
	.endr
	.irp label, leave, leave_end, return, quick_leave, quick_return
	.long \label - start
	.endr
	.irp label, agent_peek, peek_failed, on_trap, restorer
	.long \label - start
	.endr
	.org CONFIG_AT
	.globl agent_config
	.hidden agent_config
agent_config:
	.zero CONFIG_SIZE

	.macro SAVE_FIRST
	lea -SAVED_RETURN(%rsp), %rsp
	mov %rax, 0(%rsp)
	mov %rcx, 8(%rsp)
	mov %rdx, 16(%rsp)
	mov %rsi, 24(%rsp)
	mov %rdi, 32(%rsp)
	lahf
	seto %al
	mov %rax, SAVED_FLAGS(%rsp)
	.endm

	.macro SAVE_REST
	mov %r8, 40(%rsp)
	mov %r9, 48(%rsp)
	mov %r10, 56(%rsp)
	mov %r11, 64(%rsp)
	.endm

	.macro RESTORE_FIRST
	mov SAVED_FLAGS(%rsp), %rax
	add $0x7f, %al
	sahf
	mov 0(%rsp), %rax
	mov 8(%rsp), %rcx
	mov 16(%rsp), %rdx
	mov 24(%rsp), %rsi
	mov 32(%rsp), %rdi
	.endm

#include "agent/quick_x86_64.inc"

	.balign 64
hook:
	SAVE_FIRST
unusual:
	SAVE_REST
	cmpl $0, CONFIG(USE_GS)
	je by_tid
	mov CONFIG(COOKIE), %rax
gs_read:
	cmp %gs:SLOT_COOKIE, %rax
	jne by_tid
	mov %gs:SLOT_SELF, %rdi
found:
	mov %rdi, SAVED_SLOT(%rsp)
	mov CONFIG(HEADER), %rdx
	mov HEADER_OWNER(%rdx), %eax
	and $OWNER_DIED, %eax
	or SLOT_MODE(%rdi), %eax
	jnz aside

	/* The slot is at the top of the thread's private stack. */
	mov %rsp, %rsi
	mov %rsp, -8(%rdi)
	lea -16(%rdi), %rsp
	call agent_fire
	test %al, %al
	jnz general
fired:
	mov 8(%rsp), %rsp

	/* From here to leave_end, the daemon may finish the hook in the thread's stead. */
leave:
	mov SAVED_SLOT(%rsp), %r9
	mov SLOT_DEFERRED(%r9), %rax
	or SLOT_PARKED(%r9), %rax
	jnz yield
restore:
	RESTORE_FIRST
	mov 40(%rsp), %r8
	mov 48(%rsp), %r9
	mov 56(%rsp), %r10
	mov 64(%rsp), %r11
	lea SAVED_RETURN(%rsp), %rsp
return:
	ret

yield:
	cmpq $0, SLOT_DEFERRED(%r9)
	je park
	mov $__NR_rt_sigprocmask, %eax
	mov $1, %edi /* SIG_UNBLOCK */
	lea SLOT_DEFERRED(%r9), %rsi
	xor %edx, %edx
	mov $8, %r10d
	syscall
	movq $0, SLOT_DEFERRED(%r9)
park:
	cmpq $0, SLOT_PARKED(%r9)
	je restore
	mov CONFIG(HEADER), %rdi
	testl $OWNER_DIED, HEADER_OWNER(%rdi)
	jnz unpark
	mov SLOT_BLOCK(%r9), %rax
	movl $STATE_PARKED, BLOCK_ASK_STATE(%rax)
	add $HEADER_DOORBELL, %rdi
	lock incl (%rdi)
	mov $__NR_futex, %eax
	mov $1, %esi /* FUTEX_WAKE */
	mov $1, %edx
	syscall
	mov $__NR_futex, %eax
	lea SLOT_PARKED(%r9), %rdi
	mov $128, %esi /* FUTEX_WAIT_PRIVATE */
	lea agent_patience(%rip), %r10
	syscall
	jmp park
unpark:
	movq $0, SLOT_PARKED(%r9)
	jmp restore
leave_end:

general:
	mov 8(%rsp), %rsi
	mov SAVED_SLOT(%rsi), %rdi
	lea -16(%rsp), %rsp /* room for the flags, and for alignment */
	push %r15
	push %r14
	push %r13
	push %r12
	push %rbp
	push %rbx
	mov %rsp, %rdx
	cmp $NEEDS_LOCKS, %al
	jne 1f
	call locks_fire
	add $64, %rsp
	jmp fired
1:	pushf
	pop %rax
	mov %rax, 48(%rsp)
	testb $4, 49(%rsp) /* the direction flag */
	jnz backwards
	call agent_fire_general
	add $64, %rsp
	jmp fired
backwards:
	cld
	call agent_fire_general
	std
	add $64, %rsp
	jmp fired

	/* The daemon is dead, or the thread is not to be counted, or it is past the limit. */
aside:
	test $2, %al
	jz leave
lost:
	mov CONFIG(HEADER), %rdx
	lock incq HEADER_LOST_THREADS(%rdx)
	jmp restore

	/* For a target that has its own use for GS. */
by_tid:
	SAVE_REST
	mov $__NR_gettid, %eax
	syscall
	mov CONFIG(SLOTS), %rdi
1:	cmp SLOT_OWN_TID(%rdi), %eax
	je found
	add $SLOT_SIZE, %rdi
	cmp CONFIG(SLOTS_END), %rdi
	jb 1b
	jmp lost

	.globl agent_load, agent_peek
	.hidden agent_load, agent_peek
agent_load:
	mov $1, %edx
agent_peek:
	mov (%rdi), %rax
	ret
peek_failed:
	xor %eax, %eax
	xor %edx, %edx
	ret

	/* The SIGTRAP handler. It jumps to the target's own, so that no frame of ours stays. */
on_trap:
	push %rdi
	push %rsi
	push %rdx
	call agent_take_trap
	pop %rdx
	pop %rsi
	pop %rdi
	test %rax, %rax
	jz 1f
	jmp *%rax
1:	ret
restorer:
	mov $__NR_rt_sigreturn, %rax
	syscall

	.balign 8
	.globl agent_patience
	.hidden agent_patience
agent_patience: /* how long a thread waits before it looks whether the daemon still lives */
	.quad 0, 50000000

	.section .note.GNU-stack, "", @progbits
