/* Conditional tail calls, and indirect ones whose targets several threads meet at once. */
#include "check.h"

typedef long callee(long n, void *caller);
callee library_slow, short_if_odd, long_if_odd, plt_if_odd, nested_if_odd, never_taken;
callee falls_through;
long through_register(long n, void *caller, callee *target);
long through_red_zone(long n, void *caller, callee *target);
long through_table(long n, void *caller, callee *const *table, long index);

TRACED long slow(long n, void *caller)
{
	CHECK(caller == __builtin_return_address(0));
	sleep_us(2000);
	return n + 1;
}

TRACED static long slow_too(long n, void *caller)
{
	CHECK(caller == __builtin_return_address(0));
	sleep_us(2001);
	return n + 1;
}

/* Calls function(n, the call's own return address, third, fourth). */
long call(long n, void *function, const void *third, long fourth);
__asm__(".pushsection .text; .type call, @function\n"
        "call: .cfi_startproc; push %rax; .cfi_adjust_cfa_offset 8\n"
        "mov %rsi, %rax; lea 1f(%rip), %rsi; call *%rax\n"
        "1: pop %rcx; .cfi_adjust_cfa_offset -8; ret\n"
        ".cfi_endproc; .size call, . - call; .popsection");

static void *worker(void *)
{
	callee *const conditional[] = {short_if_odd, long_if_odd, plt_if_odd, nested_if_odd};
	callee *const table[] = {slow, slow_too, library_slow};

	for (long n = 0; n < 6; n++) {
		for (int i = 0; i < 4; i++)
			CHECK(call(n, conditional[i], NULL, 0) == n + n % 2);
		CHECK(call(n, never_taken, NULL, 0) == n);
		CHECK(call(n, falls_through, NULL, 0) == n + 1);
		CHECK(call(n, through_register, table[n % 3], 0) == n + 1);
		CHECK(call(n, through_red_zone, table[n % 3], 0) == n + 1);
		CHECK(call(n, through_table, table, n % 3) == n + 1);
	}
	return NULL;
}

int main(void)
{
	pthread_t threads[4];

	for (int i = 0; i < 4; i++)
		threads[i] = start_thread(worker, 0);
	for (int i = 0; i < 4; i++)
		join_thread(threads[i]);
	puts("tails taken");
}
