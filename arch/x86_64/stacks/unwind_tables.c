/* Takes one step with libunwind.
 *
 * libunwind caches the rule for an address, and that is what makes it fast. So it is shown one
 * address space, where each image has a place of its own whichever process has loaded it and
 * wherever: nothing in the cache ever goes stale. Those places are above any real address. */
#include "stacks/unwind_private.h"

#include <libunwind.h>
#include <pthread.h>

#include "base/macros.h"

/* Exported for libunwind-ptrace, and declared in no public header. */
int UNW_OBJ(dwarf_search_unwind_table)(unw_addr_space_t space, unw_word_t ip, unw_dyn_info_t *table,
                                       unw_proc_info_t *info, int need_rules, void *context);

#define IMAGES_BASE (UINT64_C(1) << 62)
#define TABLE_ADDRESS (IMAGES_BASE - 8)

enum {
	IMAGE_BITS = 36,
	CACHED_RULES = 8192,
};

struct context {
	struct unwind_step *step;
	uint64_t base;         /* of the image's place */
	uint64_t entry, start; /* the frame's entry in .eh_frame, and the code that it describes */
};

static unw_addr_space_t space;

/* We have found the entry already, so the table to search is made up and holds it alone. That
 * also serves static programs, which have no such table. */
static int find_rules(unw_addr_space_t unused, unw_word_t ip, unw_proc_info_t *info, int need_rules,
                      void *argument)
{
	const struct context *context = argument;
	unw_dyn_info_t table = {
	        .start_ip = context->base + context->start,
	        .end_ip = ip + 1,
	        .format = UNW_INFO_FORMAT_REMOTE_TABLE,
	        .u.rti = {.segbase = context->base + context->entry,
	                  .table_data = TABLE_ADDRESS,
	                  .table_len = 1},
	};

	(void)unused;
	if (ip < table.start_ip)
		return -UNW_EINVAL;
	return UNW_OBJ(dwarf_search_unwind_table)(space, ip, &table, info, need_rules, argument);
}

static void release_rules(unw_addr_space_t unused, unw_proc_info_t *info, void *argument)
{
	(void)unused, (void)info, (void)argument;
}

static int find_dynamic_rules(unw_addr_space_t unused, unw_word_t *list, void *argument)
{
	(void)unused, (void)list, (void)argument;
	return -UNW_ENOINFO;
}

static int access_memory(unw_addr_space_t unused, unw_word_t addr, unw_word_t *word, int writing,
                         void *argument)
{
	struct context *context = argument;

	(void)unused;
	*word = 0;
	if (writing)
		return -UNW_EINVAL;
	if (addr == TABLE_ADDRESS) { /* the offsets of the code and of the entry, from the entry */
		*word = (uint32_t)(context->start - context->entry);
		return 0;
	}
	if (addr < IMAGES_BASE)
		return unwind_read_word(context->step, addr, word) ? 0 : -UNW_EINVAL;
	/* It reads whole words, and the last one of a segment may be partial. */
	for (size_t size = sizeof(*word); size; size--)
		if (image_read(context->step->object->image, addr - context->base, word, size))
			break;
	return 0;
}

static int access_register(unw_addr_space_t unused, unw_regnum_t number, unw_word_t *value,
                           int writing, void *argument)
{
	struct context *context = argument;
	struct unwind_step *step = context->step;

	(void)unused;
	if (writing || number < 0 || number >= REGISTER_GENERAL_COUNT)
		return -UNW_EBADREG;
	if (!(step->registers.known >> number & 1)) {
		step->end = UNWIND_NEEDS_REGISTERS;
		return -UNW_EBADREG;
	}
	*value = number == DWARF_RIP ? context->base + step->site : step->registers.value[number];
	return 0;
}

static void create_space(void)
{
	unw_accessors_t accessors = {.find_proc_info = find_rules,
	                             .put_unwind_info = release_rules,
	                             .get_dyn_info_list_addr = find_dynamic_rules,
	                             .access_mem = access_memory,
	                             .access_reg = access_register};

	space = unw_create_addr_space(&accessors, 0);
	if (space) {
		unw_set_caching_policy(space, UNW_CACHE_GLOBAL);
		unw_set_cache_size(space, CACHED_RULES, 0);
	}
}

static bool recover(const struct unwind_step *step, unw_cursor_t *cursor, int number,
                    uint64_t *value)
{
	unw_save_loc_t place;

	if (!unw_get_reg(cursor, number, value))
		return true;
	/* In an epilogue the tables still point to where a register was before it was popped, and a
	 * copy that starts at the stack pointer lacks that place. */
	*value = step->registers.value[number];
	return (step->registers.known >> number & 1) && !unw_get_save_loc(cursor, number, &place) &&
	       place.type == UNW_SLT_MEMORY && place.u.addr < step->registers.value[DWARF_RSP];
}

bool unwind_by_tables(struct unwind_step *step, uint64_t entry, uint64_t start)
{
	/* libunwind numbers the registers as DWARF does. A call preserves these. */
	static const uint8_t preserved[] = {DWARF_RIP, DWARF_RSP, DWARF_RBP, DWARF_RBX,
	                                    DWARF_R12, DWARF_R13, DWARF_R14, DWARF_R15};
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct context context = {
	        step, IMAGES_BASE + ((uint64_t)image_serial(step->object->image) << IMAGE_BITS),
	        entry, start};
	struct unwind_registers caller = {0};
	unw_cursor_t cursor;

	pthread_once(&once, create_space);
	if (!space || unw_init_remote(&cursor, space, &context) || unw_step(&cursor) <= 0)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(preserved); i++)
		if (recover(step, &cursor, preserved[i], &caller.value[preserved[i]]))
			caller.known |= 1U << preserved[i];
	/* The lock stubs of old glibc versions are jumped to, and their tables work out the way
	 * back from the stub's own address. */
	if ((caller.value[DWARF_RIP] - context.base) >> IMAGE_BITS == 0)
		caller.value[DWARF_RIP] += step->object->bias - context.base + step->is_return;
	step->registers = caller;
	return true;
}
