#include "ui/cli/dtrace_list.h"

#include "analyses/script/probes.h"
#include "base/buffer.h"
#include "base/dict.h"
#include "base/macros.h"
#include "base/text.h"
#include "symbols/dwarf/type.h"

enum {
	ARGUMENTS_MAX = 16
};

static int compare_ids(const void *a, const void *b)
{
	return COMPARE((*(struct probe *const *)a)->id, (*(struct probe *const *)b)->id);
}

/* There may be a hundred thousand lines, and printf would take most of their time. */
static void add_column(struct buffer *out, const char *text, size_t width)
{
	static const char spaces[] = "                                   ";
	size_t length = 0;

	while (text[length] >= ' ' && text[length] <= '~')
		length++;
	if (text[length]) {
		char *safe = text_safe(text);

		buffer_add(out, " ", 1);
		text_add_right(out, safe, width);
		free(safe);
		return;
	}
	buffer_add(out, spaces, 1 + width - MIN_OF(length, width));
	buffer_add(out, text, length);
}

/* `types` has those of the expressions that have been met. */
static const char *type_of(const struct script *script, const struct script_argument *argument,
                           struct dict *types)
{
	if (argument->type)
		return argument->type->name;
	struct dict_entry *entry = dict_add(types, dict_text(argument->expression, 0));

	if (!entry->value)
		entry->value = (char *)script_type_of(script, argument->expression, NULL);
	return entry->value;
}

static void add_arguments(const struct script *script, const struct probe *probe,
                          struct dict *types, struct buffer *out)
{
	bool has_any = false;

	buffer_printf(out, "\n\tArgument Types\n");
	for (unsigned i = 0; i < ARGUMENTS_MAX; i++) {
		struct script_argument argument = {0};
		const char *type = probe_argument(probe, i, &argument, NULL)
		                           ? type_of(script, &argument, types)
		                           : NULL;

		if (!type)
			continue;
		buffer_printf(out, "\t\targs[%u]: ", i);
		text_add_safe(out, type);
		buffer_add(out, "\n", 1);
		has_any = true;
	}
	buffer_printf(out, "%s\n", has_any ? "" : "\t\tNone\n");
}

void dtrace_list(const struct script *script, struct script_probes *probes, bool verbose,
                 struct buffer *out)
{
	static const size_t widths[VM_NAME_PARTS] = {10, 17, 33, 0};
	struct dict types = {0};
	probe_vec all = {0};

	probes_all(probes, &all);
	vec_sort(&all, compare_ids);
	buffer_printf(out, "%5s %10s %17s %33s %s\n", "ID", "PROVIDER", "MODULE", "FUNCTION",
	              "NAME");
	for (size_t i = 0; i < all.count; i++) {
		if (i && all.items[i]->id == all.items[i - 1]->id)
			continue;
		buffer_printf(out, "%5u", all.items[i]->id);
		for (size_t part = 0; part < VM_NAME_PARTS; part++)
			add_column(out, all.items[i]->names[part], widths[part]);
		buffer_add(out, "\n", 1);
		if (verbose)
			add_arguments(script, all.items[i], &types, out);
	}
	dict_free(&types);
	vec_free(&all);
}
