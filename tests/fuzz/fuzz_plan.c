/* Takes the input as code, plans units all over it, and checks what plan.h promises. */
#include <elf.h>
#include <string.h>

#include "base/mem.h"
#include "breakpoints/code/code_private.h"
#include "breakpoints/code/instruction.h"
#include "breakpoints/plan/plan.h"
#include "tests/fuzz/image_of.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum {
	BASE = 0x400000,
	LARGEST = 1024,
	UNIT_SPACING = 40,
};

struct file {
	Elf64_Ehdr header;
	Elf64_Phdr segment;
	Elf64_Shdr sections[3];
	Elf64_Sym symbols[LARGEST / UNIT_SPACING + 2];
	char names[8];
	uint8_t code[LARGEST];
};

static struct file file;
static bool is_written[4096], is_moved[4096];

static void require(bool holds)
{
	if (!holds)
		abort();
}

/* Each bit of `named` says whether a stretch of the code has a symbol. */
static struct image *wrap(const uint8_t *code, size_t size, uint8_t named)
{
	size_t at = offsetof(struct file, code);

	file = (struct file){
	        .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
	                               EV_CURRENT},
	                   .e_type = ET_EXEC,
	                   .e_machine = EM_X86_64,
	                   .e_version = EV_CURRENT,
	                   .e_phoff = offsetof(struct file, segment),
	                   .e_phnum = 1,
	                   .e_phentsize = sizeof(Elf64_Phdr),
	                   .e_shoff = offsetof(struct file, sections),
	                   .e_shnum = 3,
	                   .e_shentsize = sizeof(Elf64_Shdr),
	                   .e_shstrndx = 2},
	        .segment = {PT_LOAD, PF_R | PF_X, at, BASE, BASE, size, size, 1},
	        .sections = {[1] = {.sh_type = SHT_SYMTAB,
	                            .sh_offset = offsetof(struct file, symbols),
	                            .sh_size = sizeof(file.symbols),
	                            .sh_link = 2},
	                     [2] = {.sh_type = SHT_STRTAB,
	                            .sh_offset = offsetof(struct file, names),
	                            .sh_size = sizeof(file.names)}},
	        .names = "\0f",
	};
	for (size_t i = 0; i * UNIT_SPACING < size; i++)
		if (named >> i % 8 & 1)
			file.symbols[i + 1] = (Elf64_Sym){1,
			                                  STT_FUNC,
			                                  0,
			                                  9,
			                                  BASE + i * UNIT_SPACING,
			                                  UNIT_SPACING - i % 3 * 6};
	memcpy(file.code, code, size);
	return image_of(&file, at + size);
}

static void take(bool *taken, uint64_t addr, size_t size)
{
	for (size_t i = addr - BASE; size--; i++) {
		require(i < sizeof(is_written) && !taken[i]);
		taken[i] = true;
	}
}

static void check_window(const struct unit *unit, const struct window *window,
                         const struct plan_limits *limits)
{
	static const size_t sizes[] = {
	        [DIVERT_JUMP] = 5, [DIVERT_SHORT] = 2, [DIVERT_TRAP] = 1, [DIVERT_NONE] = 0};
	uint64_t end = window->addr + window->size;
	struct instruction one;

	take(is_moved, window->addr, window->size);
	take(is_written, window->addr, sizes[window->diversion]);
	if (window->diversion == DIVERT_SHORT) {
		require(window->pad - (window->addr + 2) + 128 < 256);
		take(is_written, window->pad, 5);
	}
	require(!limits->trap_only || window->diversion == DIVERT_TRAP);
	for (uint64_t addr = window->addr; addr < end; addr += one.size) {
		require(instruction_decode(file.code + (addr - BASE), end - addr, addr, &one));
		require(one.kind != INSTRUCTION_FIXED ||
		        (one.is_padding && one.size == window->size));
		if (one.kind == INSTRUCTION_CALL || one.kind == INSTRUCTION_CALL_INDIRECT)
			require(addr + one.size == end);
		require(one.size == window->size || !limits->trap_only);
		if (limits->single_instructions && addr != window->addr)
			require(addr >= window->addr + sizes[window->diversion] ||
			        (listing_step_at(body_of(unit), addr)->flags & STEP_UNPREEMPTED));
	}
}

static void plan_exits(struct code *code, const struct unit *unit, const struct plan_limits *limits,
                       struct claims *claims)
{
	struct plan_site *sites = mem_array(unit->exit_count + 1, sizeof(*sites));
	struct plan plan = {0};
	size_t count = 1;

	sites[0] = (struct plan_site){.addr = unit->addr, .is_entry = true};
	for (size_t i = 0; i < unit->exit_count; i++)
		if (unit->exits[i].addr != sites[count - 1].addr)
			sites[count++].addr = unit->exits[i].addr;
	plan_unit(code, unit, sites, count, limits, claims, &plan);
	vec_foreach (window, &plan.windows)
		check_window(unit, window, limits);
	for (size_t i = 0; i < count; i++)
		require(sites[i].left || is_moved[sites[i].addr - BASE]);
	vec_free(&plan.windows);
	free(sites);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < 3 || size > LARGEST)
		return -1;
	struct plan_limits limits = {.trap_only = data[0] % 8 == 1,
	                             .single_instructions = data[0] % 8 == 2};
	struct image *img = wrap(data + 2, size - 2, data[1]);

	require(img);
	struct code *code = code_open(img);
	struct claims *claims = claims_create();

	memset(is_written, 0, sizeof(is_written));
	memset(is_moved, 0, sizeof(is_moved));
	for (uint64_t addr = BASE; addr < BASE + size; addr += UNIT_SPACING) {
		const struct unit *unit = code_unit_at(code, addr);

		if (unit && unit->addr == addr)
			plan_exits(code, unit, &limits, claims);
	}
	claims_destroy(claims);
	code_close(code);
	image_close(img);
	return 0;
}
