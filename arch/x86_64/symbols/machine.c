/* What reading an image needs to know about x86-64. */
#include "symbols/image_private.h"

#include <dwarf.h>

#include "base/macros.h"
#include "symbols/go_table.h"
#include "symbols/registers.h"

const uint32_t machine_relative_relocation = R_X86_64_RELATIVE;
const uint8_t machine_shortest_instruction = 1;

/* The program's block ends at the thread pointer. */
int64_t machine_thread_offset(const Elf64_Phdr *block, uint64_t offset)
{
	return (int64_t)(offset - ALIGN_UP(block->p_memsz, MAX_OF(block->p_align, 1)));
}

bool machine_is_supported(const Elf64_Ehdr *header)
{
	return header->e_machine == EM_X86_64 && header->e_ident[EI_DATA] == ELFDATA2LSB;
}

/* A PLT starts with a push from the GOT, or with a jump through it that other code follows. */
bool machine_code_is_plt(const uint8_t *code, size_t size)
{
	if (size < 8 || size % 8)
		return false;
	if (size >= 16 && !memcmp(code, "\xf3\x0f\x1e\xfa", 4)) /* endbr64 */
		code += 4;
	if (code[0] == 0xf2) /* bnd */
		code++;
	return code[0] == 0xff && (code[1] == 0x25 || (code[1] == 0x35 && size >= 16 &&
	                                               (code[6] == 0xff || code[6] == 0xf2)));
}

uint64_t machine_reference_at(const uint8_t *code, size_t size, uint64_t addr)
{
	int32_t distance;

	if (size < sizeof(distance))
		return 0;
	memcpy(&distance, code, sizeof(distance));
	return addr + sizeof(distance) + (uint64_t)(int64_t)distance;
}

bool machine_may_branch_to(const uint8_t *code, size_t size, uint64_t addr, uint64_t target)
{
	for (size_t i = 1; i < size; i++) {
		bool is_short_jump = code[i - 1] == 0xeb || (code[i - 1] & 0xf0) == 0x70;

		if (machine_reference_at(code + i, size - i, addr + i) == target ||
		    (is_short_jump && addr + i + 1 + (uint64_t)(int64_t)(int8_t)code[i] == target))
			return true;
	}
	return false;
}

/* movb $0, offset(%rdi); ret */
bool machine_ends_by_clearing_result(const uint8_t *code, size_t size)
{
	const uint8_t *end = code + size;

	return size >= 5 && !memcmp(end - 2, "\x00\xc3", 2) &&
	       (!memcmp(end - 5, "\xc6\x47", 2) || (size >= 8 && !memcmp(end - 8, "\xc6\x87", 2)));
}

enum frame_state machine_frame_state(Dwarf_Frame *frame)
{
	Dwarf_Op *rule;
	size_t length;

	if (dwarf_frame_cfa(frame, &rule, &length) || !length)
		return FRAME_UNKNOWN;
	if (length == 1 && rule->atom == DW_OP_bregx && rule->number == DWARF_RSP &&
	    rule->number2 == 8)
		return FRAME_EMPTY;
	return FRAME_IN_USE;
}

bool machine_go_pads_after(struct image *img, uint64_t end, uint64_t next)
{
	const uint8_t int3 = 0xcc;
	uint8_t around_end[2], last;

	return image_read(img, end - 1, around_end, sizeof(around_end)) &&
	       image_read(img, next - 1, &last, sizeof(last)) && around_end[0] != int3 &&
	       around_end[1] == int3 && last == int3;
}
