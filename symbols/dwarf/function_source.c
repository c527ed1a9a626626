#include "symbols/dwarf/function_source.h"

#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "symbols/dwarf/debug_private.h"
#include "symbols/dwarf/inlined_private.h"

static const char *directory_of(struct debug_unit *unit)
{
	Dwarf_Attribute found;

	return dwarf_formstring(dwarf_attr(&unit->head, DW_AT_comp_dir, &found));
}

/* ---- One function ---- */

struct reader {
	struct debug_unit *unit;
	Dwarf_CU *own; /* the unit that has the function's entry, which may be a split one */
	Dwarf_Lines *lines;
	size_t line_count;
	struct function_source *out;
	bool has_stack_variable, has_moving_variable;
};

/* An attribute that comes from another unit counts in that unit's table of files. */
static const char *file_named_by(const struct reader *reader, Dwarf_Die *die, unsigned attribute)
{
	Dwarf_Die unit = reader->unit->head;
	Dwarf_Attribute found;
	Dwarf_Files *files;
	Dwarf_Word index;

	if (dwarf_formudata(dwarf_attr_integrate(die, attribute, &found), &index) ||
	    (found.cu != reader->own &&
	     !dwarf_cu_die(found.cu, &unit, NULL, NULL, NULL, NULL, NULL, NULL)) ||
	    dwarf_getsrcfiles(&unit, &files, NULL))
		return "";
	return dwarf_filesrc(files, index, NULL, NULL) ?: "";
}

/* The end of a sequence is read as a row with no line. */
static struct source_row row_at(Dwarf_Lines *lines, size_t index)
{
	Dwarf_Line *line = dwarf_onesrcline(lines, index);
	struct source_row row = {.at.file = dwarf_linesrc(line, NULL, NULL) ?: ""};
	int number = 0, column = 0;
	bool ends = false;

	dwarf_lineaddr(line, &row.addr);
	dwarf_lineendsequence(line, &ends);
	if (ends)
		return row;
	dwarf_lineno(line, &number);
	dwarf_linecol(line, &column);
	dwarf_linebeginstatement(line, &row.is_statement);
	row.at.line = (unsigned)number;
	row.at.column = (unsigned)column;
	return row;
}

/* The first row at addr, or else the one that covers it. */
static size_t first_row(Dwarf_Lines *lines, size_t count, uint64_t addr)
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (row_at(lines, middle).addr < addr)
			low = middle + 1;
		else
			high = middle;
	}
	return low && (low == count || row_at(lines, low).addr > addr) ? low - 1 : low;
}

/* gcc does not say where a lambda is declared, but does say which of the rows at its entry marks
 * that entry. */
static struct source_position position_of_view(const struct reader *reader, uint64_t addr,
                                               size_t view)
{
	size_t first = first_row(reader->lines, reader->line_count, addr);
	struct source_row row = view < reader->line_count - first
	                                ? row_at(reader->lines, first + view)
	                                : (struct source_row){0};

	return row.addr == addr && row.is_statement ? row.at : (struct source_position){.file = ""};
}

static void add_scope(struct reader *reader, Dwarf_Die *die, size_t parent)
{
	struct source_scope scope = {.raw = inlined_name(die),
	                             .identity = inlined_identity(die),
	                             .declared = {file_named_by(reader, die, DW_AT_decl_file),
	                                          (unsigned)die_number(die, DW_AT_decl_line, 0),
	                                          (unsigned)die_number(die, DW_AT_decl_column, 0)},
	                             .called = {file_named_by(reader, die, DW_AT_call_file),
	                                        (unsigned)die_number(die, DW_AT_call_line, 0),
	                                        (unsigned)die_number(die, DW_AT_call_column, 0)},
	                             .parent = parent};
	Dwarf_Addr base, start, end;
	Dwarf_Attribute found;

	if (!dwarf_formaddr(dwarf_attr(die, DW_AT_entry_pc, &found), &start))
		scope.entry = start;
	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
		if (start < end)
			vec_push(&scope.spans, (struct source_span){start, end});
	scope.is_own_part = reader->out->scopes.count && inlined_may_be_own_part(die) &&
	                    !strcmp(scope.raw, reader->out->scopes.items[parent].raw);
	if (!scope.declared.line && scope.entry)
		scope.declared = position_of_view(reader, scope.entry,
		                                  die_number(die, DW_AT_GNU_entry_view, SIZE_MAX));
	vec_push(&reader->out->scopes, scope);
}

/* Unoptimised code keeps every variable in one place on the stack. */
static void note_variable(struct reader *reader, Dwarf_Die *die)
{
	Dwarf_Attribute found;
	Dwarf_Block block;

	if (!dwarf_attr(die, DW_AT_location, &found))
		return;
	if (dwarf_formblock(&found, &block) || !block.length ||
	    (block.data[0] >= DW_OP_reg0 && block.data[0] <= DW_OP_reg31))
		reader->has_moving_variable = true;
	else if (block.data[0] == DW_OP_fbreg)
		reader->has_stack_variable = true;
}

/* For a function that has no variables: the first in its unit tells as much. */
static bool note_any_variable(struct debug_info *info, Dwarf_Die *die, void *context)
{
	struct reader *reader = context;

	(void)info;
	if (reader->has_stack_variable || reader->has_moving_variable)
		return false;
	if (dwarf_tag(die) == DW_TAG_formal_parameter)
		note_variable(reader, die);
	return dwarf_tag(die) == DW_TAG_subprogram || dwarf_tag(die) == DW_TAG_namespace;
}

static void add_children(struct reader *reader, Dwarf_Die *die, size_t scope, unsigned depth)
{
	if (depth > 4 * DEBUG_DEPTH_MAX)
		return;
	die_foreach_child (child, die) {
		int tag = dwarf_tag(&child);

		if (tag == DW_TAG_variable || tag == DW_TAG_formal_parameter) {
			note_variable(reader, &child);
		} else if (tag == DW_TAG_inlined_subroutine) {
			add_scope(reader, &child, scope);
			add_children(reader, &child, reader->out->scopes.count - 1, depth + 1);
		} else if (tag == DW_TAG_lexical_block) {
			add_children(reader, &child, scope, depth + 1);
		}
	}
}

/* Only a statement's marker is followed at the same address by a row that is no statement. */
static bool has_markers(Dwarf_Lines *lines, size_t count)
{
	struct source_row before = {0};

	for (size_t i = 0; i < count; i++) {
		struct source_row row = row_at(lines, i);

		if (before.is_statement && before.addr == row.addr && row.at.line &&
		    !row.is_statement)
			return true;
		before = row;
	}
	return false;
}

static void add_rows(struct function_source *out, Dwarf_Lines *lines, size_t count)
{
	uint64_t done = 0;

	vec_sort(&out->scopes.items[0].spans, address_compare);
	vec_foreach (span, &out->scopes.items[0].spans) {
		if (span->start < done)
			continue;
		done = span->end;
		for (size_t i = first_row(lines, count, span->start); i < count; i++) {
			struct source_row row = row_at(lines, i);

			if (row.addr >= span->end)
				break;
			row.is_statement &= row.addr >= span->start;
			row.addr = MAX_OF(row.addr, span->start);
			vec_push(&out->rows, row);
		}
	}
}

/* With only line tables, clang gives no entry to a function that has nothing inlined in it. */
static void add_bare_scope(struct image *img, uint64_t addr, struct function_source *out)
{
	const struct code_range *range = image_range_at(img, addr);
	struct source_scope scope = {.raw = "", .declared.file = "", .called.file = ""};

	if (range)
		vec_push(&scope.spans,
		         (struct source_span){range->addr, range->addr + range->size});
	vec_push(&out->scopes, scope);
}

static void judge_compiler(struct debug_info *info, const struct reader *reader, bool is_marked)
{
	Dwarf_Die *unit = debug_unit_die(info, reader->unit);
	const char *producer = die_producer(unit);
	bool is_gcc = starts_with(producer, "GNU ");
	struct function_source *out = reader->out;

	out->marks_statements = is_gcc && is_marked;
	out->is_optimised = out->marks_statements || reader->has_moving_variable ||
	                    (is_gcc ? strstr(producer, " -O") && !strstr(producer, " -O0")
	                            : !reader->has_stack_variable);
	out->may_unroll = out->is_optimised && die_language(unit) != DW_LANG_Go;
}

bool function_source_read(struct image *img, uint64_t addr, struct function_source *out)
{
	struct debug_info *info = debug_lock(img);
	Dwarf_Lines *lines;
	Dwarf_Die function;
	size_t count;

	if (!info)
		return false;
	struct reader reader = {.unit = debug_unit_at(info, addr), .out = out};

	if (!reader.unit || dwarf_getsrclines(&reader.unit->head, &lines, &count)) {
		debug_unlock(info);
		return false;
	}
	if (debug_function_at(info, addr, &function)) {
		reader.own = function.cu;
		reader.lines = lines;
		reader.line_count = count;
		add_scope(&reader, &function, 0);
		add_children(&reader, &function, 0, 0);
	} else {
		add_bare_scope(img, addr, out);
	}
	if (!reader.has_stack_variable && !reader.has_moving_variable)
		debug_walk_unit_at(info, addr, note_any_variable, &reader);
	add_rows(out, lines, count);
	out->directory = directory_of(reader.unit);
	judge_compiler(info, &reader, has_markers(lines, count));
	debug_unlock(info);
	return true;
}

bool function_source_recurs(const struct function_source *source, size_t scope)
{
	const struct source_scope *scopes = source->scopes.items;

	for (size_t outer = scope; outer && !scopes[scope].is_own_part;) {
		outer = scopes[outer].parent;
		if (scopes[outer].identity == scopes[scope].identity &&
		    !strcmp(scopes[outer].raw, scopes[scope].raw))
			return true;
	}
	return false;
}

void function_source_free(struct function_source *source)
{
	vec_foreach (scope, &source->scopes)
		vec_free(&scope->spans);
	vec_free(&source->scopes);
	vec_free(&source->rows);
}

/* ---- Finding lines ---- */

/* The path with no "." in it, nor a ".." that can be taken out. The caller frees it. */
static char *plain_path(const char *directory, const char *file)
{
	char *path =
	        directory && *file != '/' ? mem_printf("%s/%s", directory, file) : mem_strdup(file);
	char *start = path + (*path == '/'), *out = start;

	for (const char *at = start; *at;) {
		size_t length = strcspn(at, "/"), whole = length + (at[length] == '/');

		if (length == 2 && starts_with(at, "..")) {
			for (out -= out > start; out > start && out[-1] != '/';)
				out--;
		} else if (length > 1 || (length && *at != '.')) {
			out = (char *)memmove(out, at, whole) + whole;
		}
		at += whole;
	}
	*out = '\0';
	return path;
}

bool line_range_has_file(const struct line_range *lines, const char *directory, const char *file)
{
	if (strcmp(basename(lines->file), basename(file)) != 0)
		return false;
	char *wanted = plain_path(NULL, lines->file), *path = plain_path(directory, file);
	size_t wanted_length = strlen(wanted), length = strlen(path);
	const char *end = path + length - MIN_OF(wanted_length, length);
	bool matches = !strcmp(end, wanted) && (end == path || end[-1] == '/');

	free(wanted);
	free(path);
	return matches;
}

static bool is_same_path(const struct line_search *search, const char *directory, const char *file)
{
	char *first = plain_path(search->directory, search->file),
	     *path = plain_path(directory, file);
	bool is_same = !strcmp(first, path);

	free(first);
	free(path);
	return is_same;
}

void line_search_note(struct line_search *search, const struct line_range *lines,
                      const char *directory, const struct source_row *row)
{
	unsigned line = row->at.line;

	if (line < lines->first) {
		search->before = MAX_OF(search->before, line);
	} else if (line > lines->last) {
		search->after = search->after ? MIN_OF(search->after, line) : line;
	} else if (line) {
		vec_push(&search->code, row->addr);
		search->has_many_files |=
		        search->file && !is_same_path(search, directory, row->at.file);
		search->file = row->at.file;
		search->directory = directory;
	}
}

struct finder {
	const struct line_range *lines;
	struct line_search *out;
	struct map names; /* the unit's matching files, by the address of their names */
	Dwarf_Files *files;
	const char *directory;
};

static void note_line(struct finder *finder, const char *file, unsigned line, uint64_t addr)
{
	if (map_get(&finder->names, (uintptr_t)file))
		line_search_note(finder->out, finder->lines, finder->directory,
		                 &(struct source_row){.addr = addr, .at = {file, line, 0}});
}

/* A line that only calls an inlined function may have no row of its own. */
static bool note_call(struct debug_info *info, Dwarf_Die *die, void *context)
{
	struct finder *finder = context;
	uint64_t addr = dwarf_tag(die) == DW_TAG_inlined_subroutine ? die_first_address(die) : 0;

	if (addr && image_is_code(info->img, addr))
		note_line(finder,
		          dwarf_filesrc(finder->files, die_number(die, DW_AT_call_file, SIZE_MAX),
		                        NULL, NULL),
		          (unsigned)die_number(die, DW_AT_call_line, 0), addr);
	return true;
}

static void search_unit(struct debug_info *info, struct debug_unit *unit, struct finder *finder)
{
	Dwarf_Lines *lines;
	size_t count;

	if (dwarf_getsrcfiles(&unit->head, &finder->files, &count))
		return;
	finder->directory = directory_of(unit);
	for (size_t i = 0; i < count; i++) {
		const char *file = dwarf_filesrc(finder->files, i, NULL, NULL);

		if (file && line_range_has_file(finder->lines, finder->directory, file))
			map_put(&finder->names, (uintptr_t)file, finder);
	}
	if (finder->names.count && !dwarf_getsrclines(&unit->head, &lines, &count)) {
		uint64_t own_addr = 0;

		for (size_t i = 0; i < count; i++) {
			struct source_row row = row_at(lines, i);

			if (!image_is_code(info->img, row.addr))
				continue;
			note_line(finder, row.at.file, row.at.line, row.addr);
			if (!own_addr && debug_unit_at(info, row.addr) == unit)
				own_addr = row.addr;
		}
		debug_walk_unit_at(info, own_addr, note_call, finder);
	}
	map_free(&finder->names);
}

void debug_find_lines(struct image *img, const struct line_range *lines, struct line_search *out)
{
	struct debug_info *info = debug_lock(img);
	struct finder finder = {.lines = lines, .out = out};

	if (!info)
		return;
	vec_foreach (unit, &info->units)
		search_unit(info, unit, &finder);
	debug_unlock(info);
}
