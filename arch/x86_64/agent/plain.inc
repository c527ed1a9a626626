/* The short ways into the plain paths of the heap and of locks. A thread takes them once its slot's
 * cache names the site's instance, and until then goes to `unusual`.
 *
 * The heap's commonest calls are served here: malloc, its return and free, for a block that is not
 * recorded. They do what the end of agent/consumers/heap.c does for every kind of call. They use no
 * stack, and so need not ask whether the daemon lives. */

	/* Leaves the site in rdx, and its instance in eax. */
	.macro FIND_INSTANCE way
	SAVE_FIRST
	CHECK_SLOT \way
	FIND_SITE
	add %rsi, %rdx
	mov SITE_INSTANCE(%rdx), %eax
	.endm

	.macro CHARGE_IDLE_HOOK
	mov %gs:SLOT_BLOCK, %rsi
	mov BLOCK_IDLE_TICKS(%rsi), %eax
	add %rax, BLOCK_OVERHEAD(%rsi)
	.endm

	.macro CALL_LOCKS function
	cmp %gs:SLOT_LOCKS_INSTANCE, %eax
	jne unusual
	mov CONFIG(HEADER), %rax
	testl $OWNER_DIED, HEADER_OWNER(%rax)
	jnz unusual
	SAVE_REST
	mov %gs:SLOT_SELF, %rdi
	mov %rdi, BELOW(SAVED_SLOT)
	CALL_ON_OWN_STACK \function
	test %al, %al
	jnz general
	jmp fired
	.endm

	.balign 64
hook_plain_entry:
	FIND_INSTANCE plain_entry
	cmp %gs:SLOT_HEAP_INSTANCE, %eax
	jne locks_entry
	mov SITE_CONSUMER_ID(%rdx), %eax
	test %ax, %ax
	jnz unlike_malloc
	mov %gs:SLOT_HEAP_THREAD, %rsi
	cmpq $0, HEAP_CALL_SP(%rsi)
	jne unusual
	lea TARGET_SP(%rsp), %rcx
	test $0xfff, %ecx
	jz unusual
	incq HEAP_CALLS(%rsi)
	mov %rcx, HEAP_CALL_SP(%rsi)
	mov %rax, HEAP_CALL_PROBE(%rsi) /* and clears has_old */
	mov %rdi, HEAP_CALL_SIZE(%rsi)
	mov (%rcx), %rax
	mov %rax, HEAP_CALL_RETURN(%rsi)
	mov SITE_ADDRESS(%rdx), %rax
	mov %rax, HEAP_CALL_FUNCTION(%rsi)
entered_heap:
	CHARGE_IDLE_HOOK
	QUICK_LEAVE plain_entry

	/* heap_filter_passes */
unlike_malloc:
	cmp $HEAP_LIKE_FREE, %ax
	jne unusual
	mov %gs:SLOT_HEAP_TABLES, %rsi
	shr $3, %rdi
	imul $HEAP_HASH, %edi, %edi
	mov %edi, %eax
	shr $32 - HEAP_COARSE_BITS, %eax
	cmpw $0, HEAP_COARSE_FILTER(%rsi, %rax, 2)
	je entered_heap
	shr $32 - HEAP_FINE_BITS, %edi
	cmpw $0, HEAP_FINE_FILTER(%rsi, %rdi, 2)
	je entered_heap
	jmp unusual

locks_entry:
	CALL_LOCKS locks_enter_plainly

	.balign 64
hook_plain_return:
	FIND_INSTANCE plain_return
	mov CONFIG(SLOTS), %rcx
	cmpb $0, SLOT_ANY_FRAMES(%rcx) /* this return may then end a timed call too */
	jne unusual
	cmp %gs:SLOT_HEAP_INSTANCE, %eax
	jne locks_return
	mov %gs:SLOT_HEAP_THREAD, %rsi
	lea TARGET_SP(%rsp), %rcx
	cmp %rcx, HEAP_CALL_SP(%rsi)
	jne 1f
	test $0xfff, %ecx
	jz unusual
	mov (%rcx), %rax
	cmp %rax, HEAP_CALL_RETURN(%rsi)
	jne 1f
	testb $HEAP_ACTION_MASK, HEAP_CALL_PROBE(%rsi)
	jnz unusual
	cmpq $0, BELOW(0) /* the result */
	je unusual
	mov HEAP_CALL_SIZE(%rsi), %rdx
	cmp $1, %rdx
	adc $0, %rdx
	mov HEAP_DISTANCE(%rsi), %rax
	sub %rdx, %rax
	jbe unusual
	mov %rax, HEAP_DISTANCE(%rsi)
	movq $0, HEAP_CALL_SP(%rsi)
1:	CHARGE_IDLE_HOOK
	QUICK_LEAVE plain_return

locks_return:
	CALL_LOCKS locks_return_plainly
