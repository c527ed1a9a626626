/* The interpreter of seccomp filters, against the kernel's own on random programs. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/macros.h"
#include "tracer/filter_program.h"

enum {
	PROGRAMS = 200,
	RANDOM_STEPS = 24,
	ERRNO_MASK = 0x7f,
};

static unsigned seed = 1;

static uint32_t pick(uint32_t count)
{
	return (uint32_t)rand_r(&seed) % count;
}

static struct sock_filter random_step(void)
{
	static const uint16_t sums[] = {BPF_ADD, BPF_SUB, BPF_MUL, BPF_AND, BPF_OR, BPF_XOR};
	static const uint16_t tests[] = {BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET};
	uint16_t source = pick(2) ? BPF_X : BPF_K;
	const struct sock_filter steps[] = {
	        BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
	                 offsetof(struct seccomp_data, args) + 4 * pick(12)),
	        BPF_STMT(BPF_LDX | BPF_IMM, pick(256)),
	        BPF_STMT(BPF_LDX | BPF_W | BPF_LEN, 0),
	        BPF_STMT(pick(2) ? BPF_ST : BPF_STX, 0),
	        BPF_STMT((pick(2) ? BPF_LD : BPF_LDX) | BPF_MEM, 0),
	        BPF_STMT(BPF_MISC | (pick(2) ? BPF_TAX : BPF_TXA), 0),
	        BPF_STMT(BPF_ALU | sums[pick(ARRAY_SIZE(sums))] | source, pick(256)),
	        BPF_STMT(BPF_ALU | sums[pick(ARRAY_SIZE(sums))] | source, pick(256)),
	        BPF_STMT(BPF_ALU | (pick(2) ? BPF_LSH : BPF_RSH), pick(4)),
	        BPF_STMT(BPF_ALU | BPF_DIV, 1 + pick(3)),
	        BPF_STMT(BPF_ALU | BPF_NEG, 0),
	        BPF_STMT(BPF_JMP | BPF_JA, pick(2)),
	        BPF_JUMP(BPF_JMP | tests[pick(ARRAY_SIZE(tests))] | source, pick(256),
	                 (uint8_t)pick(2), (uint8_t)pick(2)),
	};

	return steps[pick(ARRAY_SIZE(steps))];
}

/* The errno that a program gives the call. */
static int ask_kernel(struct sock_fprog *program, const struct seccomp_data *call)
{
	int status;
	pid_t child = fork();

	if (child == 0) {
		if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
		    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program))
			_exit(ERRNO_MASK + 1);
		_exit(syscall(call->nr, call->args[0], call->args[1], call->args[2], call->args[3],
		              call->args[4], call->args[5])
		              ? errno
		              : 0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFEXITED(status));
	return WEXITSTATUS(status);
}

static void agrees_with_the_kernel(void **state)
{
	(void)state;
	for (unsigned i = 0; i < PROGRAMS; i++) {
		struct sock_filter code[RANDOM_STEPS + 8] = {
		        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 1, 0),
		        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		        BPF_STMT(BPF_ST, 0),
		        [RANDOM_STEPS + 4] = BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
		        BPF_STMT(BPF_ALU | BPF_AND, ERRNO_MASK),
		        BPF_STMT(BPF_ALU | BPF_OR, SECCOMP_RET_ERRNO),
		        BPF_STMT(BPF_RET | BPF_A, 0),
		};
		struct seccomp_data call = {.nr = SYS_getppid};

		for (size_t step = 0; step < RANDOM_STEPS; step++)
			code[4 + step] = random_step();
		for (size_t arg = 0; arg < ARRAY_SIZE(call.args); arg++)
			call.args[arg] = (uint64_t)pick(256) << 32 | pick(256);
		assert_int_equal(
		        filter_program_run(code, ARRAY_SIZE(code), &call),
		        SECCOMP_RET_ERRNO |
		                ask_kernel(&(struct sock_fprog){ARRAY_SIZE(code), code}, &call));
	}
}

static void kills_for_a_bad_program(void **state)
{
	const struct sock_filter bad[] = {
	        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, sizeof(struct seccomp_data)),
	        BPF_STMT(BPF_LD | BPF_MEM, BPF_MEMWORDS),
	        BPF_STMT(BPF_ST, BPF_MEMWORDS),
	        BPF_STMT(BPF_ALU | BPF_DIV | BPF_X, 0),
	        BPF_STMT(BPF_JMP | BPF_JA, UINT32_MAX),
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		const struct sock_filter code[] = {bad[i],
		                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};

		assert_int_equal(
		        filter_program_run(code, ARRAY_SIZE(code), &(struct seccomp_data){0}),
		        SECCOMP_RET_KILL_PROCESS);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(agrees_with_the_kernel),
	        cmocka_unit_test(kills_for_a_bad_program),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
