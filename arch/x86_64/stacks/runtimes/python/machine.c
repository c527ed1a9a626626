#include "stacks/runtimes/python/machine.h"

#include <string.h>

#include "tracer/memory.h"

enum {
	/* Where a C library's record of a thread has the thread's id. */
	GLIBC_ID_OFFSET = 0x2d0,
	MUSL_ID_OFFSET = 0x30,

	WORD = 8,
	TRAMPOLINE_SIZE_MAX = 16,
};

bool python_handle_has_id(pid_t tid, uint64_t handle, pid_t id)
{
	pid_t record[GLIBC_ID_OFFSET / sizeof(pid_t) + 1] = {0};

	memory_peek(tid, handle, record, sizeof(record));
	return record[GLIBC_ID_OFFSET / sizeof(pid_t)] == id ||
	       record[MUSL_ID_OFFSET / sizeof(pid_t)] == id;
}

/* A trampoline pushes one word, calls *%rcx, and pops the word: either %rbp or nothing of use.
 * Returns how many words it has pushed at pc, or -1 if pc is in no trampoline. */
static int pushed_words(const struct stack_copy *copy, uint64_t pc)
{
	static const char *const endings[] = {"\xff\xd1\x48\x83\xc4\x08\xc3", "\xff\xd1\x5d\xc3"};
	char code[2 * TRAMPOLINE_SIZE_MAX];
	const char *at = code + TRAMPOLINE_SIZE_MAX;

	if (!runtime_read(copy, pc - TRAMPOLINE_SIZE_MAX, code, sizeof(code)) ||
	    (!memmem(code, sizeof(code), endings[0], strlen(endings[0])) &&
	     !memmem(code, sizeof(code), endings[1], strlen(endings[1]))))
		return -1;
	/* endbr64, push %rbp, ret, and sub $8, %rsp */
	return !(*at == '\xf3' || *at == '\x55' || *at == '\xc3' || !memcmp(at, "\x48\x83\xec", 3));
}

bool python_step_out_of_trampoline(struct runtime_walk *walk, bool is_sure)
{
	uint64_t *registers = walk->registers.value, sp = registers[DWARF_RSP], pc;
	int pushed = is_sure ? 1 : pushed_words(walk->copy, registers[DWARF_RIP]);
	uint64_t slot = sp + (uint64_t)pushed * WORD;

	if (pushed < 0 || !stack_copy_word(walk->copy, slot, &pc) || pc < walk->object->start ||
	    pc >= walk->object->end)
		return false;
	if (pushed && registers[DWARF_RBP] == sp)
		stack_copy_word(walk->copy, sp, &registers[DWARF_RBP]);
	registers[DWARF_RIP] = pc;
	registers[DWARF_RSP] = slot + WORD;
	walk->is_return = true;
	return true;
}

/* It begins with "mov OFFSET(%rdi), REGISTER" or "cmpq $0, OFFSET(%rdi)", after any prologue. */
uint32_t python_offset_in_getter(struct image *image, uint64_t addr)
{
	uint8_t code[24];
	uint32_t offset = 0;

	if (!addr || !image_read(image, addr, code, sizeof(code)))
		return 0;
	for (size_t i = 0; !offset && i + 3 + sizeof(offset) <= sizeof(code); i++)
		if (code[i] == 0x48 && (code[i + 1] == 0x8b || code[i + 1] == 0x83) &&
		    (code[i + 2] & 0xc7) == 0x87)
			memcpy(&offset, code + i + 3, sizeof(offset));
	return offset;
}
