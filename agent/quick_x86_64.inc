/* The quick ways: what calls.h does for a plain call, when its frame is at the first place tried
 * and its figures exist. They change nothing that matters until they can no longer give up. */

#define TARGET_SP (SAVED_RETURN + 8 + RED_ZONE)

	/* Leaves the arena in rdi and the frame in rcx. */
	.macro FIND_FRAME gs_label
	SAVE_FIRST
	cmpl $0, CONFIG(USE_GS)
	je unusual
	mov CONFIG(COOKIE), %rax
\gs_label:
	cmp %gs:SLOT_QUICK_COOKIE, %rax
	jne unusual
	mov CONFIG(HEADER), %rdi
	testl $OWNER_DIED, HEADER_OWNER(%rdi)
	jnz unusual
	lea TARGET_SP(%rsp), %rax
	mov %rax, %rcx
	mov %rax, %rdx
	shr $16, %rcx
	shr $4, %rdx
	imul $FRAME_HASH, %ecx, %ecx
	shr $12, %ecx
	add %edx, %ecx
	and CONFIG(FRAME_MASK), %ecx
	shl $6, %ecx
	add CONFIG(FRAMES), %rcx
	cmp %rax, FRAME_KEY(%rcx)
	jne unusual
	test $0xfff, %eax
	jz unusual
	.endm

	/* Leaves the site's offset in edx, and the site in rsi. */
	.macro FIND_SITE
	mov SAVED_RETURN(%rsp), %rdx
	lea start(%rip), %rsi
	mov HOOK_SITE_AT - HOOK_RETURN_AT(%rdx), %edx
	add %rdx, %rsi
	.endm

	.macro READ_CLOCK
	rdtsc
	shl $32, %rdx
	or %rdx, %rax
	.endm

	.balign 64
hook_entry:
	FIND_FRAME entry_gs_read
	cmpl $0, FRAME_TAIL(%rcx)
	jne unusual
	FIND_SITE
	mov %edx, FRAME_SITE(%rcx)
	mov SITE_START(%rsi), %eax
	mov %eax, FRAME_RANGE(%rcx)
	movzwl SITE_FUNCTION + 1(%rsi), %eax
	movzbl SITE_FUNCTION(%rsi), %edx
	mov %gs:SLOT_BLOCK, %rsi
	mov BLOCK_LEAVES(%rsi, %rax, 4), %eax
	and CONFIG(MASK), %eax
	jz unusual
	lea (%rdi, %rdx, 4), %rdx
	mov (%rdx, %rax), %eax
	and CONFIG(MASK), %eax
	jz unusual
	incq (%rdi, %rax)
	mov %eax, FRAME_FIGURES(%rcx)
	mov %gs:SLOT_IDENTITY, %rax
	mov %rax, FRAME_IDENTITY(%rcx)
	mov CONFIG(TIMED_TICKS), %eax
	add BLOCK_OVERHEAD(%rsi), %rax
	mov %rax, BLOCK_OVERHEAD(%rsi)
	mov %rax, FRAME_OVERHEAD(%rcx)
	mov BLOCK_SELF(%rsi), %rax
	mov %rax, FRAME_SELF(%rcx)
	mov TARGET_SP(%rsp), %rsi
	READ_CLOCK
	mov %rax, FRAME_STARTED(%rcx)
	mov %rsi, FRAME_RETURN(%rcx)
	jmp quick_leave

	.balign 64
hook_return:
	FIND_FRAME return_gs_read
	mov TARGET_SP(%rsp), %rax
	cmp %rax, FRAME_RETURN(%rcx)
	jne unusual
	test %rax, %rax
	jz unusual
	mov %gs:SLOT_IDENTITY, %rax
	cmp %rax, FRAME_IDENTITY(%rcx)
	jne unusual
	cmpl $0, FRAME_FIGURES(%rcx)
	je unusual
	FIND_SITE
	mov SITE_START(%rsi), %eax
	cmp %eax, FRAME_RANGE(%rcx)
	jne in_another_range
closing:
	mov %gs:SLOT_BLOCK, %rdx
	mov CONFIG(INNER_TICKS), %esi
	add FRAME_STARTED(%rcx), %rsi
	add BLOCK_OVERHEAD(%rdx), %rsi
	sub FRAME_OVERHEAD(%rcx), %rsi
	READ_CLOCK
	mov %rax, %gs:SLOT_CLOCK
	xor %edx, %edx
	sub %rsi, %rax
	cmovs %rdx, %rax
	mov %rax, %rdx
	shr $30, %rdx
	jnz clocked_unusual /* the product could overflow */
	imul CONFIG(NS_PER_TICK), %rax
	shr $32, %rax
	mov %rcx, SAVED_SLOT(%rsp)
	mov FRAME_FIGURES(%rcx), %esi
	add %rdi, %rsi

	/* A store to an address that depends on the clock would hold up every load behind it, for
	 * as long as all the rest takes. So each return is put in its bucket by the next. */
	mov %gs:SLOT_BLOCK, %rcx
	mov BLOCK_UNCOUNTED(%rcx), %edx
	and CONFIG(MASK), %edx
	jz 3f
	movl $0, BLOCK_UNCOUNTED(%rcx)
	incq (%rdi, %rdx)
3:
	/* bucket_of, with the row in ecx and the bucket in edx */
	mov %eax, %ecx
	or $32, %ecx
	bsr %ecx, %ecx
	sub $5, %ecx
	mov %eax, %edx
	shr %cl, %edx
	shl $5, %ecx
	add %ecx, %edx
	mov %edx, %ecx
	shr $5, %ecx
	and $31, %edx
	mov FIGURES_ROWS(%rsi, %rcx, 4), %ecx
	and CONFIG(MASK), %ecx
	jz clocked_unusual
	lea (%rcx, %rdx, 8), %ecx
	mov %gs:SLOT_BLOCK, %rdi
	mov %ecx, BLOCK_UNCOUNTED(%rdi)

	add %rax, FIGURES_TOTAL(%rsi)
	cmp FIGURES_MAX(%rsi), %rax
	ja longest
1:	mov %rax, %rdx
	not %rdx
	cmp FIGURES_INVERTED_MIN(%rsi), %rdx
	ja shortest
2:	mov SAVED_SLOT(%rsp), %rcx
	mov BLOCK_SELF(%rdi), %rdx
	sub FRAME_SELF(%rcx), %rdx
	sub %rdx, %rax
	mov $0, %edx
	cmovb %rdx, %rax
	add %rax, FIGURES_SELF(%rsi)
	add %rax, BLOCK_SELF(%rdi)
	mov CONFIG(TIMED_TICKS), %eax
	add %rax, BLOCK_OVERHEAD(%rdi)
	mov %rdx, FRAME_RETURN(%rcx)
	mov %edx, FRAME_TAIL(%rcx)

quick_leave:
	mov %gs:SLOT_DEFERRED, %rax
	or %gs:SLOT_PARKED, %rax
	jnz quick_yield
	RESTORE_FIRST
	lea SAVED_RETURN(%rsp), %rsp
quick_return:
	ret

quick_yield:
	SAVE_REST
	mov %gs:SLOT_SELF, %rax
	mov %rax, SAVED_SLOT(%rsp)
	jmp leave
clocked_unusual:
	movq $1, %gs:SLOT_CLOCKED
	jmp unusual
longest:
	mov %rax, FIGURES_MAX(%rsi)
	jmp 1b
shortest:
	mov %rdx, FIGURES_INVERTED_MIN(%rsi)
	jmp 2b
in_another_range:
	cmpl $0, FRAME_TAIL(%rcx)
	jne closing
	jmp unusual
