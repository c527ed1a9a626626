/* x86-64's relocator, bytes in and bytes out. The code is at 0x1000 and its copy at 0x2000, so the
 * expected distances can be checked by hand: each counts from the end of its instruction. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <elf.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "breakpoints/code/code.h"
#include "breakpoints/plan/trampoline.h"
#include "symbols/image.h"

enum {
	CODE_AT = 0x1000,
	COPY_AT = 0x2000,
	AGENT_AT = 0x700000,
	SITE = 0x11223344,
};

/* An operand 0x100 bytes ahead, and the same place from a copy of the same length. */
#define AHEAD " 00 01 00 00 "
#define MOVED " 00 f1 ff ff "

/* The jump to the next instruction, after a copy that is as long as its original. */
#define BACK " e9 fb ef ff ff "

/* lea -128(%rsp), %rsp; call *hook(%rip); nopl SITE(%rax); lea 128(%rsp), %rsp: 26 bytes */
#define HOOK " 48 8d 64 24 80  ff 15 [700040]  0f 1f 80 44 33 22 11  48 8d a4 24 80 00 00 00 "

static const struct agent_labels labels = {.hook[WAY_GENERAL] = 0x40};

/* An ELF file of one segment, which has these bytes at CODE_AT. */
static struct image *image_of(const char *hex, uint32_t *size)
{
	uint8_t file[2 * CODE_AT] = {0};
	Elf64_Ehdr header = {
	        .e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
	        .e_type = ET_DYN,
	        .e_machine = EM_X86_64,
	        .e_version = EV_CURRENT,
	        .e_phoff = sizeof(header),
	        .e_ehsize = sizeof(header),
	        .e_phentsize = sizeof(Elf64_Phdr),
	        .e_phnum = 1};
	Elf64_Phdr segment = {.p_type = PT_LOAD,
	                      .p_flags = PF_R | PF_X,
	                      .p_filesz = sizeof(file),
	                      .p_memsz = sizeof(file)};
	int fd = memfd_create("code", 0);

	memcpy(file, &header, sizeof(header));
	memcpy(file + sizeof(header), &segment, sizeof(segment));
	*size = 0;
	for (char *end; hex[strspn(hex, " ")]; hex = end)
		file[CODE_AT + (*size)++] = (uint8_t)strtoul(hex, &end, 16);
	assert_int_equal(write(fd, file, sizeof(file)), sizeof(file));
	struct image *img = image_open_fd(fd, "code", "", NULL);

	assert_non_null(img);
	return img;
}

/* Moves all the bytes as one window. */
static struct trampoline *relocate(const char *hex, const struct hook *hook)
{
	struct window window = {.addr = CODE_AT, .diversion = DIVERT_JUMP};
	struct image *img = image_of(hex, &window.size);
	struct plan plan = {0};

	vec_push(&plan.windows, window);
	struct trampoline *trampoline = trampoline_make(img, &plan, hook, hook != NULL);

	image_close(img);
	return trampoline;
}

/* Returns how many bytes were expected. "[1005]" stands for a distance that leads to a word of
 * that value, among the trampoline's own. */
static size_t expect_bytes(const char *name, const uint8_t *bytes, size_t size, const char *hex)
{
	size_t at = 0;

	for (char *end; *(hex += strspn(hex, " ]")); hex = end) {
		bool is_word = *hex == '[';
		uint64_t expected = strtoul(hex + is_word, &end, 16), found = 0;
		uint32_t distance;

		assert_true(at + (is_word ? sizeof(distance) : 1) <= size);
		if (is_word) {
			memcpy(&distance, bytes + at, sizeof(distance));
			at += sizeof(distance);
			assert_true(at + distance + sizeof(found) <= size);
			memcpy(&found, bytes + at + distance, sizeof(found));
		} else {
			found = bytes[at++];
		}
		if (found != expected)
			fail_msg("%s: byte %zu gives %lx, not %lx", name, at - 1, found, expected);
	}
	return at;
}

static void check_placed(const char *in, const struct hook *hook, uint64_t bias, const char *out)
{
	struct trampoline *trampoline = relocate(in, hook);
	const uint8_t *bytes = (const uint8_t *)trampoline->code.data;

	assert_true(trampoline_place(trampoline, COPY_AT + bias, bias, AGENT_AT, &labels));
	size_t at = expect_bytes(in, bytes, trampoline->code.size, out);

	/* Only int3s follow, up to the words. */
	assert_in_range(trampoline->hook_at, at, at + 7);
	for (; at < trampoline->hook_at; at++)
		assert_int_equal(bytes[at], 0xcc);
	trampoline_release(trampoline);
}

static void check(const char *in, const char *out)
{
	check_placed(in, NULL, 0, out);
}

static void check_hooked(const char *in, enum hook_point point, const char *out)
{
	check_placed(in, &(struct hook){CODE_AT, point, SITE, WAY_GENERAL}, 0, out);
}

static void test_plain(void **state)
{
	(void)state;
	check("55 48 89 e5", "55 48 89 e5" BACK);       /* push %rbp; mov %rsp, %rbp */
	check("f3 0f 1e fa", "f3 0f 1e fa" BACK);       /* endbr64 */
	check("8b 04 25" AHEAD, "8b 04 25" AHEAD BACK); /* mov 0x100, %eax */
	check("8b 85" AHEAD, "8b 85" AHEAD BACK);       /* mov 0x100(%rbp), %eax */
	check("0f 0b", "0f 0b" BACK);                   /* ud2, which a handler may skip */
}

static void test_relative_operands(void **state)
{
	(void)state;
	check("48 8b 05" AHEAD, "48 8b 05" MOVED BACK);             /* load */
	check("89 05" AHEAD, "89 05" MOVED BACK);                   /* store */
	check("48 8d 3d" AHEAD, "48 8d 3d" MOVED BACK);             /* lea */
	check("f0 48 0f b1 15" AHEAD, "f0 48 0f b1 15" MOVED BACK); /* lock cmpxchg */
	check("8b 05 00 ff ff ff", "8b 05 00 ef ff ff" BACK);       /* 0x100 behind */
}

static void test_relative_operands_before_immediates(void **state)
{
	(void)state;
	check("83 3d" AHEAD "07", "83 3d" MOVED "07" BACK);                   /* cmpl */
	check("66 c7 05" AHEAD "34 12", "66 c7 05" MOVED "34 12" BACK);       /* movw */
	check("c7 05" AHEAD "78 56 34 12", "c7 05" MOVED "78 56 34 12" BACK); /* movl */
	check("69 05" AHEAD "78 56 34 12", "69 05" MOVED "78 56 34 12" BACK); /* imul */
}

static void test_relative_operands_of_newer_encodings(void **state)
{
	(void)state;
	check("c5 fd 6f 05" AHEAD, "c5 fd 6f 05" MOVED BACK);                 /* vmovdqa */
	check("c4 e3 7d 39 05" AHEAD "01", "c4 e3 7d 39 05" MOVED "01" BACK); /* vextracti128 */
	check("62 f1 fd 48 6f 05" AHEAD, "62 f1 fd 48 6f 05" MOVED BACK);     /* vmovdqa64 */
	check("62 f3 7d 48 25 05" AHEAD "96", "62 f3 7d 48 25 05" MOVED "96" BACK); /* vpternlogd */
	check("d5 48 8b 05" AHEAD, "d5 48 8b 05" MOVED BACK); /* a load of r16 */
}

static void test_jumps(void **state)
{
	(void)state;
	check("eb 10", "e9 0d f0 ff ff"); /* 0x1012 - 0x2005 */
	check("eb f0", "e9 ed ef ff ff"); /* 0x0ff2 - 0x2005 */
	check("e9" AHEAD, "e9" MOVED);
}

static void test_every_condition(void **state)
{
	char in[32], out[64];

	(void)state;
	for (unsigned condition = 0; condition < 16; condition++) {
		/* 0x1012 - 0x2006, and 0x1002 - 0x200b */
		snprintf(in, sizeof(in), "7%x 10", condition);
		snprintf(out, sizeof(out), "0f 8%x 0c f0 ff ff  e9 f7 ef ff ff", condition);
		check(in, out);

		snprintf(in, sizeof(in), "0f 8%x" AHEAD, condition);
		snprintf(out, sizeof(out), "0f 8%x" MOVED BACK, condition);
		check(in, out);
	}
}

/* Taken, it skips a short jump and comes to a long one: 0x1012 - 0x2009, and 0x1002 - 0x200e. */
#define BY_LONG_JUMP " 02  eb 05  e9 09 f0 ff ff  e9 f4 ef ff ff"

static void test_branches_with_no_long_form(void **state)
{
	(void)state;
	check("e0 10", "e0" BY_LONG_JUMP);       /* loopne */
	check("e1 10", "e1" BY_LONG_JUMP);       /* loope */
	check("e2 10", "e2" BY_LONG_JUMP);       /* loop */
	check("e3 10", "e3" BY_LONG_JUMP);       /* jrcxz */
	check("67 e3 10", "67 e3" BY_LONG_JUMP); /* jecxz */
}

/* A call becomes a push of the original return address, and a jump. */
static void test_calls(void **state)
{
	(void)state;
	check("e8" AHEAD, "ff 35 [1005]  e9 fa f0 ff ff");       /* 0x1105 - 0x200b */
	check("ff d0", "ff 35 [1002]  ff e0");                   /* *%rax */
	check("41 ff d3", "ff 35 [1003]  41 ff e3");             /* *%r11 */
	check("3e ff d0", "ff 35 [1003]  3e ff e0");             /* notrack *%rax */
	check("ff 50 08", "ff 35 [1003]  ff 60 08");             /* *8(%rax) */
	check("ff 14 c8", "ff 35 [1003]  ff 24 c8");             /* *(%rax,%rcx,8) */
	check("ff 15" AHEAD, "ff 35 [1006]  ff 25 fa f0 ff ff"); /* 0x1106 - 0x200c */
}

static void test_indirect_jumps_and_returns(void **state)
{
	(void)state;
	check("ff e0", "ff e0");             /* *%rax */
	check("ff 60 08", "ff 60 08");       /* *8(%rax) */
	check("ff 64 24 08", "ff 64 24 08"); /* *8(%rsp) */
	check("ff 25" AHEAD, "ff 25" MOVED);
	check("c3", "c3");
	check("f3 c3", "f3 c3");
	check("c2 10 00", "c2 10 00");
}

static void test_branches_within_a_window(void **state)
{
	(void)state;
	check("74 01 90 c3", "0f 84 01 00 00 00  90  c3");
	check("ff c8 75 fc", "ff c8  0f 85 f8 ff ff ff  e9 f7 ef ff ff"); /* 0x1004 - 0x200d */
	check("90 eb fd", "90  e9 fa ff ff ff");
}

static void test_hooks(void **state)
{
	(void)state;
	check_hooked("c3", HOOK_LEAVE, HOOK "c3");
	check_hooked("55", HOOK_BEFORE, HOOK "55  e9 e1 ef ff ff"); /* 0x1001 - 0x2020 */
	check_hooked("55", HOOK_AFTER, "55" HOOK "e9 e1 ef ff ff");

	/* The opposite branch skips the hook: 0x1012 - 0x2021, and 0x1002 - 0x2026. */
	check_hooked("74 10", HOOK_LEAVE, "75 1f" HOOK "e9 f1 ef ff ff  e9 dc ef ff ff");
}

static void test_many_hooks_need_a_long_branch_around_them(void **state)
{
	const struct hook one = {CODE_AT, HOOK_LEAVE, 0x11223344, WAY_GENERAL};
	const struct hook hooks[] = {one, one, one, one, one};
	struct window window = {.addr = CODE_AT, .diversion = DIVERT_JUMP};
	struct image *img = image_of("74 10", &window.size);
	struct plan plan = {0};

	(void)state;
	vec_push(&plan.windows, window);
	struct trampoline *trampoline = trampoline_make(img, &plan, hooks, 5);

	/* Five hooks of 26 bytes, and the jump to the branch's target. */
	assert_memory_equal(trampoline->code.data, "\x0f\x85\x87\0\0\0", 6);
	assert_int_equal(vec_last(&trampoline->marks)->offset, 6 + 0x87);
	trampoline_release(trampoline);
	image_close(img);
}

static void test_a_loop_skips_the_entry_hook_and_a_call_does_not(void **state)
{
	(void)state;
	check_hooked("90 eb fd", HOOK_ENTRY, HOOK "90  e9 fa ff ff ff");
	check_hooked("90 eb fd", HOOK_BEFORE, HOOK "90  e9 e0 ff ff ff");
	check_hooked("e8 fb ff ff ff", HOOK_ENTRY, HOOK "ff 35 [1005]  e9 db ff ff ff");
}

static void test_the_bias_moves_only_whole_addresses(void **state)
{
	(void)state;
	check_placed("e8" AHEAD, NULL, 0x7f0000000000, "ff 35 [7f0000001005]  e9 fa f0 ff ff");
}

static void test_patches(void **state)
{
	struct trampoline *trampoline = relocate("55 48 89 e5 90", NULL);
	struct window *window = trampoline->windows.items;
	struct patch out[PATCHES_PER_WINDOW];

	(void)state;
	assert_true(trampoline_place(trampoline, COPY_AT, 0, AGENT_AT, &labels));
	assert_int_equal(trampoline_patches(trampoline, window, out), 1);
	assert_true(out[0].addr == CODE_AT && out[0].size == 5);
	expect_bytes("jump", out[0].bytes, out[0].size, "e9 fb 0f 00 00");

	window->diversion = DIVERT_SHORT;
	window->pad = 0x1010;
	assert_int_equal(trampoline_patches(trampoline, window, out), 2);
	assert_true(out[0].addr == 0x1010 && out[1].addr == CODE_AT && out[1].size == 2);
	assert_true(out[0].rank < out[1].rank);
	expect_bytes("pad", out[0].bytes, out[0].size, "e9 eb 0f 00 00");
	expect_bytes("short jump", out[1].bytes, out[1].size, "eb 0e");

	window->diversion = DIVERT_TRAP;
	assert_int_equal(trampoline_patches(trampoline, window, out), 1);
	assert_true(out[0].size == 1 && out[0].bytes[0] == 0xcc && out[0].way_in == COPY_AT);
	trampoline_release(trampoline);
}

static bool can_place(const char *hex, uint64_t addr)
{
	struct trampoline *trampoline = relocate(hex, NULL);
	bool is_placed = trampoline_place(trampoline, addr, 0, AGENT_AT, &labels);

	trampoline_release(trampoline);
	return is_placed;
}

static void test_refuses_what_is_out_of_reach(void **state)
{
	(void)state;
	assert_true(can_place("e9" AHEAD, 0x80001100)); /* a distance of -0x80000000 */
	assert_false(can_place("e9" AHEAD, 0x80001101));
	assert_false(can_place("8b 05 00 00 00 80", COPY_AT));
}

static void check_refused(const char *hex, const char *reason)
{
	uint32_t size;
	struct image *img = image_of(hex, &size);
	struct code *code = code_open(img);
	struct claims *claims = claims_create();
	const struct unit *unit = code_unit_at(code, CODE_AT);
	struct plan_site site = {.addr = CODE_AT};
	struct plan plan = {0};

	assert_non_null(unit);
	plan_unit(code, unit, &site, 1, &(struct plan_limits){0}, claims, &plan);
	if (plan.windows.count || !site.left || !strstr(site.left, reason))
		fail_msg("%s: %s", hex, site.left ? site.left : "it was moved");
	claims_destroy(claims);
	code_close(code);
	image_close(img);
}

static void test_refuses_what_cannot_be_moved(void **state)
{
	const char *fixed = "another instruction that cannot be moved";

	(void)state;
	check_refused("0f 05 c3", fixed);                     /* syscall */
	check_refused("cd 80 c3", fixed);                     /* int $0x80 */
	check_refused("c7 f8 00 00 00 00 c3", fixed);         /* xbegin */
	check_refused("ff 18 c3", fixed);                     /* lcall *(%rax) */
	check_refused("cb c3", fixed);                        /* lret */
	check_refused("64 ff 14 25 10 00 00 00 c3", fixed);   /* call *%fs:0x10 */
	check_refused("67 8b 05" AHEAD "c3", fixed);          /* relative to eip */
	check_refused("ff 54 24 08 c3", "through the stack"); /* call *8(%rsp) */
	check_refused("ff d4 c3", "through the stack");       /* call *%rsp */
}

int main(void)
{
	const struct CMUnitTest tests[] = {
	        cmocka_unit_test(test_plain),
	        cmocka_unit_test(test_relative_operands),
	        cmocka_unit_test(test_relative_operands_before_immediates),
	        cmocka_unit_test(test_relative_operands_of_newer_encodings),
	        cmocka_unit_test(test_jumps),
	        cmocka_unit_test(test_every_condition),
	        cmocka_unit_test(test_branches_with_no_long_form),
	        cmocka_unit_test(test_calls),
	        cmocka_unit_test(test_indirect_jumps_and_returns),
	        cmocka_unit_test(test_branches_within_a_window),
	        cmocka_unit_test(test_hooks),
	        cmocka_unit_test(test_many_hooks_need_a_long_branch_around_them),
	        cmocka_unit_test(test_a_loop_skips_the_entry_hook_and_a_call_does_not),
	        cmocka_unit_test(test_the_bias_moves_only_whole_addresses),
	        cmocka_unit_test(test_patches),
	        cmocka_unit_test(test_refuses_what_is_out_of_reach),
	        cmocka_unit_test(test_refuses_what_cannot_be_moved),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
