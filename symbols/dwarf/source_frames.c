/* From an address to the inlined calls and the lines there. A unit's functions are indexed when an
 * address first falls in it, and likewise a function's inlined calls. */
#include "symbols/dwarf/debug_private.h"

#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"

struct inlined_call {
	Dwarf_Die die;
	size_t caller;    /* the index of the call that it is in, plus one; 0 for the function */
	const char *name; /* NULL until it is wanted */
};

/* Some code, and the index of the function or the call that it belongs to. */
struct span {
	uint64_t start, end;
	size_t owner;
};

typedef VEC(struct span) span_vec;

struct source_function {
	Dwarf_Die die;
	bool has_calls;
	VEC(struct inlined_call) calls;
	span_vec spans; /* a call's come after its caller's */
};

struct source_unit {
	bool has_nested; /* the functions inside types and other functions are indexed too */
	VEC(struct source_function) functions;
	span_vec spans; /* sorted */
};

struct source_index {
	struct map units; /* by their struct debug_unit */
	struct map names; /* by the address of a call's origin */
	struct map paths; /* by the address of libdw's */
};

static void forget_functions(struct source_unit *unit)
{
	vec_foreach (function, &unit->functions) {
		vec_free(&function->calls);
		vec_free(&function->spans);
	}
	vec_free(&unit->functions);
	vec_free(&unit->spans);
}

void source_index_free(struct source_index *index)
{
	if (!index)
		return;
	map_foreach (entry, &index->units)
		forget_functions(entry->value);
	map_free_with_values(&index->units);
	map_free_with_values(&index->names);
	map_free_with_values(&index->paths);
	free(index);
}

/* Returns whether the entry has any code. What the linker dropped is at 0. */
static bool add_spans(span_vec *spans, Dwarf_Die *die, size_t owner)
{
	size_t before = spans->count;
	Dwarf_Addr base, start, end;

	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
		if (start && start < end)
			vec_push(spans, (struct span){start, end, owner});
	return spans->count > before;
}

static void add_functions(struct source_unit *unit, Dwarf_Die *scope, unsigned depth)
{
	die_foreach_child (child, scope) {
		int tag = dwarf_tag(&child);

		if (tag == DW_TAG_subprogram &&
		    add_spans(&unit->spans, &child, unit->functions.count))
			vec_push(&unit->functions, (struct source_function){.die = child});
		if (depth < DEBUG_DEPTH_MAX && tag != DW_TAG_inlined_subroutine &&
		    (unit->has_nested || tag == DW_TAG_namespace || tag == DW_TAG_module))
			add_functions(unit, &child, depth + 1);
	}
}

static void index_functions(struct source_unit *unit, Dwarf_Die *die)
{
	forget_functions(unit);
	add_functions(unit, die, 0);
	vec_sort(&unit->spans, address_compare);
}

/* Most functions are at the top level, and indexing only that is much quicker. */
static struct source_function *function_at(struct debug_info *info, struct debug_unit *of,
                                           uint64_t addr)
{
	bool is_new = !map_get(&info->source_index->units, (uintptr_t)of);
	struct source_unit *unit =
	        map_obtain(&info->source_index->units, (uintptr_t)of, sizeof(*unit));

	if (is_new)
		index_functions(unit, debug_unit_die(info, of));
	for (;;) {
		const struct span *span = vec_floor(&unit->spans, start, addr);

		if (span && addr < span->end)
			return &unit->functions.items[span->owner];
		if (unit->has_nested)
			return NULL;
		unit->has_nested = true;
		index_functions(unit, debug_unit_die(info, of));
	}
}

static void add_calls(struct source_function *function, Dwarf_Die *scope, size_t caller,
                      unsigned depth)
{
	if (depth == SOURCE_FRAMES_MOST)
		return;
	die_foreach_child (child, scope) {
		int tag = dwarf_tag(&child);

		if (tag == DW_TAG_inlined_subroutine) {
			add_spans(&function->spans, &child, function->calls.count);
			vec_push(&function->calls, (struct inlined_call){child, caller, NULL});
			add_calls(function, &child, function->calls.count, depth + 1);
		} else if (tag == DW_TAG_lexical_block || tag == DW_TAG_try_block ||
		           tag == DW_TAG_catch_block) {
			add_calls(function, &child, caller, depth + 1);
		}
	}
}

static struct inlined_call *innermost_call(struct source_function *function, uint64_t addr)
{
	if (!function->has_calls)
		add_calls(function, &function->die, 0, 0);
	function->has_calls = true;
	for (size_t i = function->spans.count; i--;) {
		const struct span *span = &function->spans.items[i];

		if (span->start <= addr && addr < span->end)
			return &function->calls.items[span->owner];
	}
	return NULL;
}

static const char *name_of(struct debug_info *info, struct inlined_call *call)
{
	struct map *names = &info->source_index->names;
	Dwarf_Attribute found;
	Dwarf_Die origin;

	if (call->name)
		return call->name;
	if (!dwarf_formref_die(dwarf_attr(&call->die, DW_AT_abstract_origin, &found), &origin))
		origin = call->die;
	if (!map_get(names, (uintptr_t)origin.addr))
		map_put(names, (uintptr_t)origin.addr,
		        die_function_name(info, &call->die) ?: mem_strdup("[inlined]"));
	return call->name = map_get(names, (uintptr_t)origin.addr);
}

/* A relative path starts at the folder that the compiler ran in. Reproducible builds make that
 * relative too, and then it is no help. */
static const char *whole_path(struct debug_info *info, Dwarf_Die *unit, const char *path)
{
	struct map *paths = &info->source_index->paths;
	Dwarf_Attribute found;

	if (!path || *path == '/')
		return path;
	if (!map_get(paths, (uintptr_t)path)) {
		const char *folder = dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &found));
		const char *rest = path;

		while (starts_with(rest, "./"))
			rest += 2;
		map_put(paths, (uintptr_t)path,
		        folder && *folder == '/' ? mem_printf("%s/%s", folder, rest)
		                                 : mem_strdup(rest));
	}
	return map_get(paths, (uintptr_t)path);
}

static struct source_frame frame_at(struct debug_info *info, Dwarf_Die *unit, const char *path,
                                    uint64_t line)
{
	if (!path || !line || line > INT32_MAX)
		return (struct source_frame){0};
	return (struct source_frame){.file = whole_path(info, unit, path), .line = (unsigned)line};
}

static struct source_frame running_line(struct debug_info *info, Dwarf_Die *unit, uint64_t addr)
{
	Dwarf_Line *line = dwarf_getsrc_die(unit, addr);
	int number = 0;

	dwarf_lineno(line, &number);
	return frame_at(info, unit, dwarf_linesrc(line, NULL, NULL), (uint64_t)number);
}

static uint64_t own_number(Dwarf_Die *die, unsigned attribute, uint64_t otherwise)
{
	Dwarf_Attribute found;
	Dwarf_Word value;

	return dwarf_formudata(dwarf_attr(die, attribute, &found), &value) ? otherwise : value;
}

static struct source_frame calling_line(struct debug_info *info, Dwarf_Die *unit, Dwarf_Die *call)
{
	Dwarf_Files *files;

	if (dwarf_getsrcfiles(unit, &files, NULL))
		return (struct source_frame){0};
	return frame_at(
	        info, unit,
	        dwarf_filesrc(files, own_number(call, DW_AT_call_file, SIZE_MAX), NULL, NULL),
	        own_number(call, DW_AT_call_line, 0));
}

static void add_frames(struct debug_info *info, struct debug_unit *unit, uint64_t addr,
                       source_frames *out)
{
	struct source_function *function = function_at(info, unit, addr);
	struct inlined_call *call = function ? innermost_call(function, addr) : NULL;
	struct source_frame frame = running_line(info, &unit->head, addr);

	for (; call; call = call->caller ? &function->calls.items[call->caller - 1] : NULL) {
		frame.name = name_of(info, call);
		vec_push(out, frame);
		frame = calling_line(info, &unit->head, &call->die);
	}
	if (out->count || frame.file)
		vec_push(out, frame);
}

source_frames debug_frames_at(struct image *img, uint64_t addr)
{
	struct debug_info *info = debug_lock_lazily(img);
	source_frames frames = {0};

	if (!info)
		return frames;
	struct debug_unit *unit = debug_unit_at(info, addr);

	if (!info->source_index)
		info->source_index = mem_zalloc(sizeof(*info->source_index));
	if (unit)
		add_frames(info, unit, addr, &frames);
	debug_unlock(info);
	return frames;
}
