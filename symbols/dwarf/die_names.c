/* The names of functions' entries. They need no more of the DWARF than they read themselves. */
#include "symbols/dwarf/debug_private.h"

#include "base/buffer.h"
#include "base/mem.h"
#include "base/strings.h"
#include "symbols/demangle.h"

enum {
	ORIGINS_MOST = 8
};

static const char *own_string(struct debug_info *info, Dwarf_Die *die, unsigned attribute)
{
	Dwarf_Attribute found;

	return dwarf_file_load_string(&info->file,
	                              dwarf_formstring(dwarf_attr(die, attribute, &found)));
}

/* Goes from a copy to its abstract origin, or from a definition to its declaration. After LTO
 * these are in another unit. */
static bool step_to_origin(struct debug_info *info, Dwarf_Die *die)
{
	Dwarf_Attribute found;
	Dwarf_CU *unit = die->cu;
	Dwarf_Die origin;

	if (!dwarf_formref_die(dwarf_attr(die, DW_AT_abstract_origin, &found)
	                               ?: dwarf_attr(die, DW_AT_specification, &found),
	                       &origin))
		return false;
	if (origin.cu != unit)
		dwarf_file_load_entries(&info->file, &origin);
	*die = origin;
	return true;
}

/* Moves from an entry to its child that is, or holds, the wanted one. */
static bool step_towards(Dwarf_Die *scope, const Dwarf_Die *wanted)
{
	Dwarf_Die best = {0};

	die_foreach_child (child, scope) {
		if ((uintptr_t)child.addr > (uintptr_t)wanted->addr)
			break;
		best = child;
	}
	*scope = best;
	return best.addr != NULL;
}

static void add_scope(struct debug_info *info, Dwarf_Die scope, struct buffer *out)
{
	int tag = dwarf_tag(&scope);
	const char *name = own_string(info, &scope, DW_AT_name);

	for (int i = 0; !name && i < ORIGINS_MOST && step_to_origin(info, &scope); i++)
		name = own_string(info, &scope, DW_AT_name);
	if (name)
		buffer_printf(out, "%s::", name);
	else if (tag == DW_TAG_namespace)
		buffer_printf(out, "(anonymous namespace)::");
	else if (tag != DW_TAG_lexical_block)
		buffer_printf(out, "{unnamed type}::");
}

static char *qualify(struct debug_info *info, Dwarf_Die *declaration, const char *name)
{
	static const char unnamed[] = "{unnamed type}::";
	struct buffer text = {0};
	Dwarf_Die scope;
	bool has_unit = dwarf_diecu(declaration, &scope, NULL, NULL) != NULL;

	for (int depth = 0; has_unit && depth < DEBUG_DEPTH_MAX &&
	                    step_towards(&scope, declaration) && scope.addr != declaration->addr;
	     depth++)
		add_scope(info, scope, &text);
	if (starts_with(name, "operator()") && ends_with(buffer_text(&text), unnamed)) {
		text.size -= strlen(unnamed);
		buffer_printf(&text, "{lambda}::");
	}
	buffer_printf(&text, "%s", name);
	return buffer_take(&text);
}

static bool has_scopes(int language)
{
	return language != DW_LANG_C89 && language != DW_LANG_C && language != DW_LANG_C99 &&
	       language != DW_LANG_C11 && language != DW_LANG_Go;
}

char *die_function_name(struct debug_info *info, Dwarf_Die *function)
{
	Dwarf_Die die = *function;
	const char *name = NULL;
	int steps = 0;

	do {
		const char *raw = own_string(info, &die, DW_AT_linkage_name)
		                          ?: own_string(info, &die, DW_AT_MIPS_linkage_name);

		/* In C, a linkage name is only an internal alias, such as glibc's __GI_abort. */
		if (raw && demangle_applies(raw))
			return demangle(raw);
		name = name ?: own_string(info, &die, DW_AT_name);
	} while (steps++ < ORIGINS_MOST && step_to_origin(info, &die));
	if (!name)
		return NULL;
	return has_scopes(die_language(&die)) ? qualify(info, &die, name) : mem_strdup(name);
}
