/* Plans every function of real files at once, and holds the windows against what objdump and a
 * plain reading of the data say about the ways in. Give it paths to check other files. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/code/code.h"
#include "breakpoints/plan/plan.h"
#include "symbols/image.h"

enum {
	/* From objdump. */
	STARTS = 1 << 0,
	PADDING = 1 << 1,
	FALLEN_INTO = 1 << 2,
	WAY_IN = 1 << 3, /* that cannot be redirected */
	CALL = 1 << 4,
	SYSTEM_CALL = 1 << 5,
	/* From the plans. */
	MOVED = 1 << 6,
	DIVERTED = 1 << 7,
	OVERWRITTEN = 1 << 8,
	EXPLAINED = 1 << 9,
	PAGE = 4096,
};

struct byte {
	uint16_t marks;
	uint32_t planner; /* which plan moved it, counted from 1 */
};

struct branch {
	uint64_t from, to;
};

static struct image *img;
static uint64_t start, end;
static struct byte *bytes;
static VEC(struct branch) branches;
static VEC(uint64_t) taken; /* by lea */
static unsigned faults;

static struct byte *at(uint64_t addr)
{
	static struct byte outside;

	outside = (struct byte){0};
	return addr >= start && addr < end + PAGE ? &bytes[addr - start] : &outside;
}

static void require(bool holds, uint64_t addr, const char *fault)
{
	if (!holds && faults++ < 10)
		print_error("%s 0x%" PRIx64 ": %s\n", image_name(img), addr, fault);
}

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static const char *skip_prefixes(const char *text)
{
	static const char *const prefixes[] = {"data16 ", "cs ",    "ds ",     "bnd ", "notrack ",
	                                       "repz ",   "rex.W ", "addr32 ", " "};

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (starts_with(text, prefixes[i]))
			return skip_prefixes(text + strlen(prefixes[i]));
	return text;
}

/* Returns the marks that the instruction gives to the next. */
static uint16_t note_instruction(uint64_t addr, const char *text)
{
	const char *operand = text + strcspn(text, " \n"), *comment = strstr(text, "# ");
	uint64_t target = strtoull(operand, NULL, 16);

	if (starts_with(text, "lea") && comment) {
		vec_push(&taken, strtoull(comment + 2, NULL, 16));
		at(*vec_last(&taken))->marks |= WAY_IN;
	}
	if (starts_with(text, "nop") || starts_with(text, "xchg   %ax,%ax") ||
	    starts_with(text, "int3")) {
		at(addr)->marks |= PADDING;
		return at(addr)->marks & (FALLEN_INTO | WAY_IN) ? FALLEN_INTO : 0;
	}
	if (starts_with(text, "syscall"))
		at(addr)->marks |= SYSTEM_CALL;
	if (starts_with(text, "call")) {
		at(addr)->marks |= CALL;
		at(target)->marks |= WAY_IN;
		return FALLEN_INTO | WAY_IN;
	}
	if ((text[0] == 'j' || starts_with(text, "loop")) && target)
		vec_push(&branches, (struct branch){addr, target});
	return starts_with(text, "jmp") || starts_with(text, "ret") || starts_with(text, "ud") ||
	                       starts_with(text, "hlt")
	               ? 0
	               : FALLEN_INTO;
}

static void disassemble(void)
{
	char *line = NULL;
	size_t capacity = 0;
	uint16_t inherited = 0;

	setenv("FILE", image_path(img), true);
	FILE *listing = popen("objdump -dz --no-show-raw-insn \"$FILE\"", "r");

	assert_non_null(listing);
	while (getline(&line, &capacity, listing) > 0) {
		char *rest;
		uint64_t addr = strtoull(line, &rest, 16);

		if (starts_with(line, "Disassembly"))
			inherited = 0;
		if (!starts_with(rest, ":\t"))
			continue;
		at(addr)->marks |= STARTS | inherited;
		inherited = note_instruction(addr, skip_prefixes(rest + 2));
	}
	free(line);
	assert_int_equal(pclose(listing), 0);
}

static void note_offset_tables(void)
{
	vec_sort(&taken, address_compare);
	vec_foreach (table, &taken) {
		uint64_t limit = table == vec_last(&taken) ? UINT64_MAX : table[1];
		int32_t entry;

		for (uint64_t addr = *table; !at(*table)->marks && addr < limit &&
		                             image_read(img, addr, &entry, sizeof(entry)) &&
		                             (at(*table + (uint64_t)entry)->marks & STARTS);
		     addr += sizeof(entry))
			at(*table + (uint64_t)entry)->marks |= WAY_IN;
	}
}

static void note_words(uint64_t addr, uint64_t size, uint64_t stride)
{
	uint64_t word;

	for (uint64_t i = -addr % 8; i < size; i += stride)
		if (image_read(img, addr + i, &word, sizeof(word)) && (at(word)->marks & STARTS))
			at(word)->marks |= WAY_IN;
}

static void note_pointers(void)
{
	uint64_t addr, size;
	size_t count;
	const struct segment *segment = image_segments(img, &count);

	for (; image_is_fixed(img) && count--; segment++)
		if (!segment->executable)
			note_words(segment->addr, segment->file_size, 8);
	if (image_section(img, ".rela.dyn", &addr, &size))
		note_words(addr + 16, size - 16, 24);
	if (image_section(img, ".relr.dyn", &addr, &size) &&
	    image_section(img, ".data.rel.ro", &addr, &size))
		note_words(addr, size, 8);
	const uint64_t *pads = image_landing_pads(img, &count);

	while (count--)
		at(pads[count])->marks |= WAY_IN;
}

static void overwrite(uint64_t addr, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		require(!(at(addr + i)->marks & OVERWRITTEN), addr + i, "two patches overlap");
		at(addr + i)->marks |= OVERWRITTEN;
	}
}

static void note_window(const struct window *window, uint32_t planner)
{
	static const size_t sizes[] = {
	        [DIVERT_JUMP] = 5, [DIVERT_SHORT] = 2, [DIVERT_TRAP] = 1, [DIVERT_NONE] = 0};

	for (uint64_t addr = window->addr; addr < window->addr + window->size; addr++) {
		require(!(at(addr)->marks & MOVED), addr, "two windows overlap");
		at(addr)->marks |= MOVED;
		at(addr)->planner = planner;
	}
	require(at(window->addr)->marks & STARTS, window->addr,
	        "a window starts inside an instruction");
	if (window->diversion != DIVERT_NONE)
		at(window->addr)->marks |= DIVERTED;
	overwrite(window->addr, sizes[window->diversion]);
	if (window->diversion == DIVERT_SHORT) {
		require(window->pad - (window->addr + 2) + 128 < 256, window->addr,
		        "a pad is out of reach");
		overwrite(window->pad, 5);
	}
}

static enum probe_engine plan_range(struct code *code, const struct code_range *range,
                                    struct claims *claims, uint32_t planner)
{
	const struct unit *unit = range->is_plt ? NULL : code_unit_at(code, range->addr);
	VEC(struct plan_site) sites = {0};
	struct plan plan = {0};

	if (!unit || !(at(unit->addr)->marks & STARTS)) /* objdump is out of step after data */
		return PROBE_NONE;
	if (!range->owner && image_frame_state(img, range->addr) != FRAME_IN_USE)
		vec_push(&sites, (struct plan_site){.addr = unit->addr, .is_entry = true});
	for (size_t i = 0; i < unit->exit_count; i++)
		if (unit->exits[i].kind != EXIT_PART &&
		    (!sites.count || vec_last(&sites)->addr != unit->exits[i].addr))
			vec_push(&sites, (struct plan_site){.addr = unit->exits[i].addr});
	plan_unit(code, unit, sites.items, sites.count, &(struct plan_limits){0}, claims, &plan);
	vec_foreach (window, &plan.windows)
		note_window(window, planner);
	vec_foreach (site, &sites)
		require(site->left || at(site->addr)->planner == planner, site->addr,
		        "a site has no window");
	vec_free(&sites);
	vec_free(&plan.windows);
	return plan.verdict.engine;
}

static bool is_hidden(uint64_t addr)
{
	return (at(addr)->marks & (MOVED | OVERWRITTEN)) && !(at(addr)->marks & DIVERTED);
}

static void note_live_padding(void)
{
	vec_foreach (branch, &branches)
		for (uint64_t addr = branch->to; at(addr)->marks & PADDING;
		     at(addr)->marks |= FALLEN_INTO)
			while (!(at(++addr)->marks & STARTS) && addr < end)
				continue;
}

static void check_branches(void)
{
	vec_foreach (branch, &branches) {
		uint32_t planner = at(branch->from)->planner;

		/* objdump finds branches in data too. */
		if (!image_range_at(img, branch->from) && !(at(branch->to)->marks & STARTS))
			continue;
		require(!is_hidden(branch->to) || (planner && planner == at(branch->to)->planner),
		        branch->from, "a branch that stays behind leads into a window");
		at(branch->to)->marks |= EXPLAINED;
	}
}

static void check_bytes(void)
{
	uint16_t instruction = 0;

	for (uint64_t addr = start; addr < end; addr++) {
		uint16_t marks = at(addr)->marks;

		if (marks & STARTS)
			instruction = marks;
		require(!(marks & MOVED) || !(marks & SYSTEM_CALL), addr, "a system call is moved");
		require((marks & MOVED) == (instruction & MOVED) || !image_range_at(img, addr),
		        addr, "part of an instruction is moved");
		if (!is_hidden(addr))
			continue;
		require(!(marks & WAY_IN), addr, "a way in leads into a window");
		if (!(marks & MOVED))
			require((instruction & (PADDING | FALLEN_INTO | WAY_IN)) == PADDING, addr,
			        "a patch covers what is not dead padding");
		else if (marks & FALLEN_INTO)
			require(at(addr - 1)->planner == at(addr)->planner, addr,
			        "control falls into a window with no patch");
		else if (marks & STARTS)
			require(marks & EXPLAINED, addr,
			        "a block with an unknown way in has no patch");
	}
}

static void test_file(void **state)
{
	size_t count, engines[PROBE_MIXED + 1] = {0};

	assert_non_null(img = image_open(*state, NULL));
	struct code *code = code_open(img);
	struct claims *claims = claims_create();
	const struct code_range *ranges = image_ranges(img, &count);

	image_code_bounds(img, &start, &end);
	bytes = mem_array(end - start + PAGE, sizeof(*bytes));
	faults = 0;
	disassemble();
	note_live_padding();
	note_offset_tables();
	note_pointers();
	for (uint32_t i = 0; i < count; i++)
		engines[plan_range(code, &ranges[i], claims, i + 1)]++;
	check_branches();
	check_bytes();
	free(bytes);
	vec_free(&branches);
	vec_free(&taken);
	claims_destroy(claims);
	code_close(code);
	image_close(img);
	assert_int_equal(faults, 0);
	assert_true(engines[PROBE_JUMP] > 0);
	assert_in_range(engines[PROBE_TRAP] + engines[PROBE_MIXED], 0, engines[PROBE_JUMP] / 200);
}

#define LIBRARY(name) "/usr/lib/x86_64-linux-gnu/" name

int main(int argc, char **argv)
{
	char *usual[] = {LIBRARY("libc.so.6"),      LIBRARY("ld-linux-x86-64.so.2"),
	                 LIBRARY("libcrypto.so.3"), LIBRARY("libsqlite3.so.0"),
	                 LIBRARY("libstdc++.so.6"), "/usr/bin/redis-server",
	                 "/usr/bin/python3"};
	char **paths = argc > 1 ? argv + 1 : usual;
	size_t count = argc > 1 ? (size_t)argc - 1 : ARRAY_SIZE(usual);
	int failed = 0;

	for (size_t i = 0; i < count; i++) {
		const struct CMUnitTest tests[] = {
		        {.name = paths[i], .test_func = test_file, .initial_state = paths[i]}};

		failed += cmocka_run_group_tests(tests, NULL, NULL);
	}
	return failed != 0;
}
