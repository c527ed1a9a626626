/* The quick paths: agent/pairing.h in assembly, for a plain timed call whose frame is at the first
 * place tried and whose figures exist. Otherwise they jump to `unusual`, which runs the C code, so
 * they count nothing until the last such jump is behind them. */

#define TARGET_SP (8 + RED_ZONE_SIZE)

	.macro CHECK_SLOT way
	cmpl $0, CONFIG(USE_SLOT_REGISTER)
	je unusual
	mov CONFIG(COOKIE), %rax
\way\()_gs_read:
	cmp %gs:SLOT_QUICK_COOKIE, %rax
	jne unusual
	.endm

	/* Leaves the frame in rcx. */
	.macro FIND_FRAME way
	SAVE_FIRST
	CHECK_SLOT \way
	lea TARGET_SP(%rsp), %rax
	mov %gs:SLOT_REGION, %ecx
\way\()_in_region:
	lea (%rcx, %rax, 1 << (FRAME_BITS - 4)), %ecx
	and %gs:SLOT_FRAME_BYTES, %ecx
	add CONFIG(FRAMES), %rcx
	cmp %rax, FRAME_KEY(%rcx)
	jne \way\()_elsewhere
	test $0xfff, %eax
	jz unusual
	.endm

	/* The slot remembers frame_place's hash for the 64 kB of stack that were last in use. */
	.macro CHANGE_REGION way
\way\()_elsewhere:
	mov %rax, %rcx
	shr $16, %rcx
	imul $FRAME_HASH, %ecx, %ecx
	shr $12, %ecx
	shl $FRAME_BITS, %ecx
	cmp %ecx, %gs:SLOT_REGION
	je unusual
	mov %ecx, %gs:SLOT_REGION
	jmp \way\()_in_region
	.endm

	/* Leaves the site's offset in edx, and the agent in rsi. */
	.macro FIND_SITE
	mov (%rsp), %rdx
	lea agent_start(%rip), %rsi
	mov HOOK_SITE_AT - HOOK_RETURN_AT(%rdx), %edx
	.endm

	.macro QUICK_LEAVE way
\way\()_leave:
	mov %gs:SLOT_DEFERRED, %rax
	or %gs:SLOT_PARKED, %rax
	jnz quick_yield
	RESTORE_FIRST
	ret
\way\()_leave_end:
	.endm

	.macro READ_CLOCK
	rdtsc
	shl $32, %rdx
	or %rdx, %rax
	.endm

	.balign 64
hook_entry:
	FIND_FRAME entry
	mov CONFIG(HEADER), %rdi
	testl $OWNER_DIED, HEADER_OWNER(%rdi)
	jnz unusual
	cmpl $0, FRAME_TAIL(%rcx)
	jne unusual
	FIND_SITE
	mov %edx, FRAME_SITE(%rcx)
	mov SITE_START(%rsi, %rdx), %eax
	mov %eax, FRAME_RANGE(%rcx)
	movzwl SITE_FUNCTION + 1(%rsi, %rdx), %eax
	movzbl SITE_FUNCTION(%rsi, %rdx), %edx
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
	mov FIGURES_OUTER(%rdi, %rax), %rax
	mov %rax, FRAME_OUTER(%rcx)
	mov %gs:SLOT_IDENTITY, %rax
	mov %rax, FRAME_IDENTITY(%rcx)
	mov BLOCK_TIMED_TICKS(%rsi), %eax
	add BLOCK_OVERHEAD(%rsi), %rax
	mov %rax, BLOCK_OVERHEAD(%rsi)
	mov %rax, FRAME_OVERHEAD(%rcx)
	mov BLOCK_SELF(%rsi), %rax
	mov %rax, FRAME_SELF(%rcx)
	mov BLOCK_DOUBT(%rsi), %rax
	mov %rax, FRAME_DOUBT(%rcx)
	mov TARGET_SP(%rsp), %rsi
	READ_CLOCK
	mov %rax, FRAME_STARTED(%rcx)
	mov %rsi, FRAME_RETURN(%rcx)
	QUICK_LEAVE entry

	.balign 64
hook_return:
	FIND_FRAME return
	mov TARGET_SP(%rsp), %rax
	cmp %rax, FRAME_RETURN(%rcx)
	jne unusual
	test %rax, %rax
	jz unusual
	mov %gs:SLOT_IDENTITY, %rax
	cmp %rax, FRAME_IDENTITY(%rcx)
	jne unusual
	FIND_SITE
	mov SITE_START(%rsi, %rdx), %eax
	cmp %eax, FRAME_RANGE(%rcx)
	jne in_another_range
closing:
	mov FRAME_FIGURES(%rcx), %esi
	test %esi, %esi
	jz unusual
	mov %gs:SLOT_BLOCK, %rdi
	READ_CLOCK
	mov %rax, %gs:SLOT_CLOCK
	mov BLOCK_INNER_TICKS(%rdi), %edx
	add FRAME_STARTED(%rcx), %rdx
	add BLOCK_OVERHEAD(%rdi), %rdx
	sub FRAME_OVERHEAD(%rcx), %rdx
	sub %rdx, %rax
	mov $0, %edx
	cmovs %rdx, %rax
	mov %rcx, BELOW(SAVED_SLOT)
	mov CONFIG(HEADER), %rcx
	mov HEADER_QUICK_MARGIN(%rcx), %edx
	add %rax, %rdx
	cmp $QUICK_TICKS, %rdx
	jae clocked_unusual /* it may be slow, or the product could overflow */
	imul CONFIG(NS_PER_TICK), %rax
	shr $32, %rax
	add %rcx, %rsi

	/* A store to an address that depends on the clock would hold up every load behind it, for
	 * as long as all the rest takes. So each return is put in its bucket by the next. */
	mov BLOCK_UNCOUNTED(%rdi), %edx
	and CONFIG(MASK), %edx
	jz 3f
	movl $0, BLOCK_UNCOUNTED(%rdi)
	incq (%rcx, %rdx)
3:
	/* bucket_of, with the row in ecx and the place in it in edx */
	mov %eax, %ecx
	or $32, %ecx
	lzcnt %ecx, %ecx
	xor %gs:SLOT_BIT_FLIP, %ecx
	sub $5, %ecx
	mov %eax, %edx
	shr %cl, %edx
	cmp $32, %edx
	sbb $-1, %ecx
	and $31, %edx
	mov FIGURES_ROWS(%rsi, %rcx, 4), %ecx
	and CONFIG(MASK), %ecx
	jz clocked_unusual
	lea (%rcx, %rdx, 8), %ecx
	mov %ecx, BLOCK_UNCOUNTED(%rdi)

	add %rax, FIGURES_TOTAL(%rsi)
	cmp FIGURES_MAX(%rsi), %rax
	ja longest
1:	mov %rax, %rdx
	not %rdx
	cmp FIGURES_INVERTED_MIN(%rsi), %rdx
	ja shortest
2:	mov BELOW(SAVED_SLOT), %rcx
	mov BLOCK_DOUBT(%rdi), %rdx
	sub FRAME_DOUBT(%rcx), %rdx
	jnz in_doubt
4:	mov BLOCK_OVERHEAD(%rdi), %rdx
	sub FRAME_OVERHEAD(%rcx), %rdx
	jnz had_hooks_inside
	add %rax, FIGURES_OUTER(%rsi)
5:	add %rax, FIGURES_SELF(%rsi) /* rdx is 0 here */
	add %rax, BLOCK_SELF(%rdi)
	mov BLOCK_TIMED_TICKS(%rdi), %eax
	add %rax, BLOCK_OVERHEAD(%rdi)
	mov %rdx, FRAME_RETURN(%rcx)
	mov %edx, FRAME_TAIL(%rcx)
	QUICK_LEAVE return

had_hooks_inside:
	add %rdx, FIGURES_REMOVED(%rsi)
	mov FRAME_OUTER(%rcx), %rdx
	add %rax, %rdx
	cmp FIGURES_OUTER(%rsi), %rdx
	cmovb FIGURES_OUTER(%rsi), %rdx
	mov %rdx, FIGURES_OUTER(%rsi)
	mov BLOCK_SELF(%rdi), %rdx
	sub FRAME_SELF(%rcx), %rdx
	sub %rdx, %rax
	mov $0, %edx
	cmovb %rdx, %rax
	jmp 5b
in_doubt:
	add %rdx, FIGURES_DOUBT(%rsi)
	jmp 4b
quick_yield:
	SAVE_REST
	mov %gs:SLOT_SELF, %rax
	mov %rax, BELOW(SAVED_SLOT)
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
	CHANGE_REGION entry
	CHANGE_REGION return
