#include "symbols/lookup/go_source.h"

#include "base/dict.h"
#include "base/macros.h"
#include "base/mem.h"
#include "symbols/go_private.h"
#include "symbols/lookup/go_lines.h"

bool go_source_is_needed(struct image *img)
{
	return image_is_go(img) && !debug_info_exists(img) && !go_table_is_unreadable(img);
}

static struct source_position position_of(struct source_frame frame)
{
	return (struct source_position){frame.file ?: "", frame.line, 0};
}

/* ---- One function ---- */

struct reader {
	struct image *img;
	struct function_source *out;
	struct map scopes; /* their indexes, by the number of the call */
};

/* The scope of the innermost call that holds addr. It is added, after its callers, if it is new. */
static size_t scope_at(struct reader *reader, uint64_t addr, unsigned depth)
{
	struct go_run run = go_run_at(reader->img, addr, GO_RUN_OF_CALL);

	if (!run.callee || depth > SOURCE_FRAMES_MOST)
		return 0;
	size_t index = (uintptr_t)map_get(&reader->scopes, run.call);

	if (index)
		return index;
	struct source_scope scope = {
	        .raw = run.callee,
	        .declared.file = "",
	        .called = position_of(go_run_at(reader->img, run.site, GO_RUN_OF_LINE).at),
	        .parent = scope_at(reader, run.site, depth + 1)};

	index = reader->out->scopes.count;
	vec_push(&reader->out->scopes, scope);
	map_put(&reader->scopes, run.call, (void *)index);
	return index;
}

bool go_source_read(struct image *img, uint64_t addr, struct function_source *out)
{
	struct reader reader = {.img = img, .out = out};
	const struct code_range *range = image_range_at(img, addr);
	struct go_function function;

	if (!range || !go_function_at(img, addr, &function))
		return false;
	uint64_t end = range->addr + range->size;

	vec_push(&out->scopes, (struct source_scope){.raw = function.name,
	                                             .declared.file = "",
	                                             .called.file = ""});
	vec_push(&out->scopes.items[0].spans, (struct source_span){range->addr, end});
	for (addr = range->addr; addr < end;) {
		struct go_run run = go_run_at(img, addr, GO_RUN_OF_LINE);
		size_t scope = scope_at(&reader, addr, 0);

		vec_push(&out->rows, (struct source_row){addr, position_of(run.at), true});
		if (scope)
			vec_push(&out->scopes.items[scope].spans,
			         (struct source_span){addr, run.end});
		addr = run.end;
	}
	out->is_optimised = true;
	map_free(&reader.scopes);
	return true;
}

/* ---- All functions ---- */

void go_source_find_lines(struct image *img, const struct line_range *lines,
                          struct line_search *out)
{
	size_t count;
	const struct code_range *ranges = image_ranges(img, &count);

	for (size_t i = 0; i < count; i++) {
		for (uint64_t addr = ranges[i].addr; addr < ranges[i].addr + ranges[i].size;) {
			struct go_run run = go_run_at(img, addr, GO_RUN_OF_FILE);

			if (run.at.file && line_range_has_file(lines, NULL, run.at.file)) {
				run = go_run_at(img, addr, GO_RUN_OF_LINE);
				line_search_note(
				        out, lines, NULL,
				        &(struct source_row){addr, position_of(run.at), true});
			}
			addr = run.end;
		}
	}
}

static void add_copy(inlined_copies_vec *all, struct dict *names, const char *name, uint64_t host)
{
	size_t index = dict_add(names, dict_text(name, 0))->index;

	if (index >= all->count)
		vec_push(all, (struct inlined_copies){.entry_name = name});
	struct inlined_copies *copies = &all->items[index];

	copies->count++;
	if (copies->host_count && copies->hosts[copies->host_count - 1] == host)
		return;
	copies->hosts = mem_resize(copies->hosts, copies->host_count + 1, sizeof(host));
	copies->hosts[copies->host_count++] = host;
}

inlined_copies_vec go_source_inlined(struct image *img)
{
	inlined_copies_vec all = {0};
	struct dict names = {0};
	size_t count;
	const struct code_range *ranges = image_ranges(img, &count);

	for (size_t i = 0; i < count; i++) {
		struct map seen = {0};

		for (uint64_t addr = ranges[i].addr; addr < ranges[i].addr + ranges[i].size;) {
			struct go_run run = go_run_at(img, addr, GO_RUN_OF_CALL);

			if (run.callee && !map_get(&seen, run.call)) {
				map_put(&seen, run.call, img);
				add_copy(&all, &names, run.callee, ranges[i].addr);
			}
			addr = run.end;
		}
		map_free(&seen);
	}
	dict_free(&names);
	return all;
}

const struct inlined_copies *go_source_inlined_named(const inlined_copies_vec *all,
                                                     const char *name)
{
	vec_foreach (copies, all)
		if (name && !strcmp(copies->entry_name, name))
			return copies;
	return NULL;
}

void go_source_inlined_free(inlined_copies_vec *all)
{
	vec_foreach (copies, all)
		free(copies->hosts);
	vec_free(all);
}
