/* What the user has asked for, and the rows that those requests have made. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "analyses/timing/kernel/private.h"
#include "base/error.h"
#include "base/mem.h"
#include "base/strings.h"
#include "daemon/service.h"
#include "kernel/kernel.h"
#include "symbols/lookup/pattern.h"
#include "tracer/proc/command_files.h"
#include "tracer/proc/maps.h"

struct kernel_rows *kernel_rows_create(struct host *host, const struct timing_options *options)
{
	return mem_dup(&(struct kernel_rows){host, .options = *options},
	               sizeof(struct kernel_rows));
}

static void free_row(struct kernel_row *row)
{
	vec_foreach (call, &row->kept)
		report_slow_call_free(&call->described);
	vec_free(&row->kept);
	vec_free(&row->functions);
	vec_free(&row->pieces);
	vec_free(&row->requests);
	vec_free(&row->links);
	vec_free_with_items(&row->notes);
	histogram_free(&row->figures.histogram);
	heatmap_free(&row->heatmap);
	free(row->name);
	free(row->symbol);
	free(row->object);
	free(row->refusal);
	free(row);
}

void kernel_rows_destroy(struct kernel_rows *rows)
{
	if (!rows)
		return;
	program_close(&rows->program);
	vec_foreach (row, &rows->rows)
		free_row(*row);
	vec_foreach (request, &rows->requests) {
		uprobe_search_free(&(*request)->search);
		pattern_free((*request)->pattern);
		free((*request)->text);
	}
	vec_free(&rows->rows);
	vec_free_with_items(&rows->requests);
	dict_free(&rows->rows_by_name);
	free_files(rows);
	free_open_calls(&rows->earlier_calls);
	free_open_calls(&rows->last_calls);
	map_free_with_values(&rows->overhead.cpu_ns);
	free(rows);
}

/* ---- Rows ---- */

struct kernel_row *row_by_id(const struct kernel_rows *rows, uint64_t id)
{
	uint64_t index = id - KERNEL_NUMBERS - 1;

	return index < rows->rows.count ? rows->rows.items[index] : NULL;
}

static void update_row(const struct kernel_rows *rows, struct kernel_row *row)
{
	row->shown = false;
	vec_foreach (number, &row->requests)
		row->shown |= *number > row->removed_after &&
		              !rows->requests.items[*number - 1]->withdrawn;
	row->was_shown |= row->shown;
}

static bool is_wanted_by(const struct kernel_row *row, uint32_t request)
{
	vec_foreach (number, &row->requests)
		if (*number == request)
			return true;
	return false;
}

struct kernel_row *request_row(struct kernel_rows *rows, uint32_t request, struct dict_key key)
{
	struct kernel_row *row = dict_get(&rows->rows_by_name, key);

	rows->requests.items[request - 1]->matched = true;
	if (!row && rows->rows.count + 1 >= (rows->program.row_limit ?: ROW_LIMIT)) {
		rows->lacks_room = true;
		return NULL;
	}
	if (!row) {
		row = mem_zalloc(sizeof(*row));
		vec_push(&rows->rows, row);
		row->number = (uint32_t)rows->rows.count;
		row->threshold_ns = rows->options.slower_ns;
		dict_put(&rows->rows_by_name, key, row);
	}
	if (!is_wanted_by(row, request))
		vec_push(&row->requests, request);
	update_row(rows, row);
	return row;
}

static void add_function(struct kernel_row *row, const struct kernel_function *function)
{
	vec_foreach (known, &row->functions)
		if (known->symbol == function->symbol ||
		    strcmp(known->symbol, function->symbol) == 0)
			if (known->address == function->address)
				return;
	vec_push(&row->functions, *function);
	row->must_replant = true;
}

/* Aliases share a row, and so do the copies and the namesakes of a function. */
void request_kernel_functions(struct kernel_rows *rows, uint32_t request,
                              const struct kernel_functions *functions, bool is_exact)
{
	vec_foreach (function, &functions->found) {
		struct kernel_row *row = request_row(
		        rows, request,
		        (struct dict_key){function->symbol, strcspn(function->symbol, "."), 0});

		if (!row)
			continue;
		if (!row->name || (is_exact && !row->is_exact)) {
			free(row->name);
			row->name = mem_strdup(function->name);
		} else if (is_exact && strcmp(row->name, function->name) != 0) {
			report_add_string(&row->notes, "the same code as %s", function->name);
		}
		row->is_exact |= is_exact;
		add_function(row, function);
	}
}

/* ---- Requests ---- */

uint32_t add_request(struct kernel_rows *rows, const char *text)
{
	vec_push(&rows->requests, mem_zalloc(sizeof(struct kernel_request)));
	(*vec_last(&rows->requests))->text = text ? mem_strdup(text) : NULL;
	return (uint32_t)rows->requests.count;
}

bool kernel_rows_find(const char *text, struct kernel_functions *out, struct error *err)
{
	const char *rest = text + strlen(KERNEL_PREFIX), *colon = strchr(rest, ':');
	const char *glob = colon ? colon + 1 : rest;
	char *module = colon ? mem_strndup(rest, (size_t)(colon - rest)) : NULL;

	kernel_functions_find(module, glob, out);
	if (!out->found.count && module)
		error_set(err,
		          "no function matches '%s' in a loaded module called '%s'; 'sonde "
		          "list " KERNEL_PREFIX "%s' shows where there is one",
		          glob, module, glob);
	else if (!out->found.count && err)
		kernel_functions_explain_miss(glob, err);
	free(module);
	return out->found.count;
}

static bool match_in_kernel(struct kernel_rows *rows, uint32_t request, const char *text,
                            struct error *err)
{
	struct kernel_functions functions = {0};
	bool matched = kernel_rows_find(text, &functions, err);

	request_kernel_functions(rows, request, &functions, !strpbrk(text, "*?["));
	rows->unsafe_count += matched ? functions.unsafe_count : 0;
	vec_free(&functions.found);
	return matched;
}

uint32_t kernel_rows_add_pattern(struct kernel_rows *rows, const char *text, bool may_wait,
                                 struct error *err)
{
	if (!host_kernel(rows->host, err))
		return 0;
	uint32_t number = add_request(rows, text);
	struct kernel_request *request = *vec_last(&rows->requests);
	bool ok = kernel_rows_is_pattern(text) ? match_in_kernel(rows, number, text, err)
	                                       : request_user_functions(rows, number, err);

	if (ok && !request->matched && !may_wait) {
		explain_user_miss(rows, request, err);
		ok = false;
	}
	request->withdrawn = !ok;
	return ok ? KERNEL_NUMBERS + number : 0;
}

void kernel_rows_of_request(struct kernel_rows *rows, uint32_t number, timing_ids *out)
{
	vec_foreach (row, &rows->rows)
		if ((*row)->shown && is_wanted_by(*row, number - KERNEL_NUMBERS))
			vec_push(out, KERNEL_NUMBERS + (*row)->number);
}

void kernel_rows_withdraw(struct kernel_rows *rows, uint32_t number)
{
	uint32_t index = number - KERNEL_NUMBERS - 1;

	if (index >= rows->requests.count)
		return;
	rows->requests.items[index]->withdrawn = true;
	vec_foreach (row, &rows->rows)
		update_row(rows, *row);
}

bool kernel_rows_change(struct kernel_rows *rows, uint32_t id, enum timing_action action,
                        struct error *err)
{
	struct kernel_row *row = row_by_id(rows, id);

	if (!row)
		return error_set(err, "this trace has no function number %u", id);
	if (action == TIMING_PAUSE || action == TIMING_RESUME) {
		row->paused = action == TIMING_PAUSE;
		row->pinned |= action == TIMING_RESUME;
		row->paused_at_rate = 0;
	} else {
		row->removed_after = action == TIMING_REMOVE ? (uint32_t)rows->requests.count : 0;
	}
	update_row(rows, row);
	return true;
}

void kernel_rows_reset(struct kernel_rows *rows, uint32_t id)
{
	struct kernel_row *row = row_by_id(rows, id);

	if (!row)
		return;
	row->pinned = false;
	row->threshold_ns = rows->options.slower_ns;
}

bool kernel_rows_set_threshold(struct kernel_rows *rows, uint32_t id, uint64_t threshold_ns)
{
	struct kernel_row *row = row_by_id(rows, id);

	if (!row || row->threshold_ns == threshold_ns)
		return false;
	row->threshold_ns = threshold_ns;
	return true;
}

void kernel_rows_count(struct kernel_rows *rows, struct timing_census *census)
{
	vec_foreach (row, &rows->rows) {
		census->probed += (*row)->is_planted;
		if ((*row)->shown && (*row)->refusal) {
			census->refused = (*row)->name;
			census->refusal = (*row)->refusal;
		}
	}
	vec_foreach (request, &rows->requests)
		census->pending += !(*request)->matched && !(*request)->withdrawn;
}

/* ---- Whose "kernel" a pattern means ---- */

bool kernel_rows_is_pattern(const char *text)
{
	return starts_with(text, KERNEL_PREFIX) && text[strlen(KERNEL_PREFIX)] != ':';
}

/* A program has the name of a library that it is linked with, or that it opens by name. */
static bool mentions_library(const char *command)
{
	char *path = command_find_program(command);
	int fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
	struct stat facts = {0};
	const char *bytes = fd >= 0 && fstat(fd, &facts) == 0 ? mmap(NULL, (size_t)facts.st_size,
	                                                             PROT_READ, MAP_PRIVATE, fd, 0)
	                                                      : MAP_FAILED;
	bool mentions = bytes != MAP_FAILED &&
	                (memmem(bytes, (size_t)facts.st_size, "/kernel.so", sizeof("kernel.so")) ||
	                 memmem(bytes, (size_t)facts.st_size, "\0kernel.so", sizeof("kernel.so")));

	if (bytes != MAP_FAILED)
		munmap((void *)bytes, (size_t)facts.st_size);
	if (fd >= 0)
		close(fd);
	free(path);
	return mentions;
}

bool kernel_rows_has_namesake(const pid_vec *pids, char *const *launch)
{
	struct pattern *pattern = pattern_parse(KERNEL_PREFIX "*", NULL);
	struct maps maps = {0};
	struct stat facts;
	bool has = launch && (pattern_wants_object(pattern, *launch) || mentions_library(*launch));

	for (char *const *word = launch; word && *word; word++)
		has |= pattern_wants_object(pattern, *word) && stat(*word, &facts) == 0 &&
		       S_ISREG(facts.st_mode);
	for (size_t i = 0; i < pids->count; i++)
		if (maps_read(pids->items[i], &maps, NULL))
			vec_foreach (mapping, &maps.list)
				has |= mapping->executable && *mapping->path == '/' &&
				       pattern_wants_object(pattern, mapping->path);
	maps_free(&maps);
	pattern_free(pattern);
	return has;
}
