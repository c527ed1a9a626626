/* Matches requests against the files of programs and libraries, for a trace that attaches to no
 * process. Files with the same build id are the same code, and share their rows. */
#include <bpf/bpf.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "analyses/timing/kernel/private.h"
#include "base/error.h"
#include "base/mem.h"
#include "breakpoints/plan/survey.h"
#include "daemon/service.h"
#include "kernel/kernel.h"
#include "kernel/library.h"
#include "symbols/demangle.h"
#include "symbols/image.h"
#include "symbols/lookup/pattern.h"
#include "tracer/proc/command_files.h"

enum {
	FILES_MAX = 1 << 15 /* that a cookie tells apart */
};

/* Takes over the file. */
static struct timed_file *keep_file(struct kernel_rows *rows, struct uprobe_file *file)
{
	vec_foreach (known, &rows->files) {
		if ((*known)->file.device == file->device && (*known)->file.inode == file->inode) {
			uprobe_file_close(file);
			return *known;
		}
	}
	struct timed_file kept = {*file, uprobe_planner_open(file->image),
	                          (uint16_t)(rows->files.count % FILES_MAX), false};

	vec_push(&rows->files, mem_dup(&kept, sizeof(kept)));
	return *vec_last(&rows->files);
}

void free_files(struct kernel_rows *rows)
{
	vec_foreach (file, &rows->files) {
		uprobe_planner_close((*file)->planner);
		uprobe_file_close(&(*file)->file);
	}
	vec_free_with_items(&rows->files);
	vec_free(&rows->new_files);
}

static void add_piece(struct kernel_row *row, struct user_piece piece)
{
	vec_foreach (known, &row->pieces)
		if (known->file == piece.file && known->addr == piece.addr)
			return;
	vec_push(&row->pieces, piece);
	if (piece.file->came_late)
		report_add_string(&row->notes, "a file that has it was first loaded during the "
		                               "trace, and its first calls there may be missing");
}

/* Each process chooses an ifunc's implementation for itself, so all of them are probed. */
static void add_match(struct kernel_rows *rows, uint32_t request, struct timed_file *file,
                      const struct match *match)
{
	struct image *img = file->file.image;
	uint64_t addr = match->copy_of ?: match->addr;
	char *key = *image_build_id(img)
	                    ? mem_strdup(image_build_id(img))
	                    : mem_printf("%s %ju", image_path(img), (uintmax_t)file->file.inode);
	struct kernel_row *row =
	        request_row(rows, request, dict_text(key, 2 * addr + match->is_ifunc));
	address_vec entries = {0};

	free(key);
	if (!row)
		return;
	if (!row->name || (match->is_exact && !row->is_exact && !match->copy_of)) {
		free(row->name);
		free(row->symbol);
		row->name = mem_strdup(match->name);
		row->symbol = match->raw && strcmp(match->raw, match->name) != 0
		                      ? mem_strdup(match->raw)
		                      : NULL;
	}
	row->object = row->object ?: mem_strdup(image_name(img));
	row->addr = addr;
	row->is_exact |= match->is_exact;
	if (match->note)
		report_add_string(&row->notes, "%s", match->note);
	if (match->is_ifunc)
		survey_ifunc_candidates(img, match->addr, &entries);
	else
		vec_push(&entries, match->addr);
	vec_foreach (entry, &entries)
		add_piece(row, (struct user_piece){file, *entry, match->is_part});
	if (!row->pieces.count && !row->refusal)
		row->refusal =
		        mem_strdup("an ifunc whose implementation is known only once it runs");
	vec_free(&entries);
}

void request_user_function(struct kernel_rows *rows, uint32_t request, struct timed_file *file,
                           uint64_t addr)
{
	const struct code_range *range = image_range_at(file->file.image, addr);
	const char *raw =
	        range && range->symbol && range->addr == addr ? range->symbol->name : NULL;
	struct match match = {addr, raw ? demangle(raw) : mem_printf("0x%" PRIx64, addr), raw,
	                      .is_exact = true};

	add_match(rows, request, file, &match);
	free(match.name);
}

/* A whole name in one file wins over partial matches in the others. */
static void match_found_files(struct kernel_rows *rows, uint32_t number, bool came_late)
{
	struct kernel_request *request = rows->requests.items[number - 1];

	vec_foreach (file, &request->search.found)
		request->has_whole_match = request->has_whole_match ||
		                           pattern_has_whole_match(request->pattern, file->image);
	vec_foreach (file, &request->search.found) {
		match_vec matches = {0};
		size_t known = rows->files.count;

		pattern_match(request->pattern, file->image, &matches);
		if (request->has_whole_match)
			matches_drop_partial(&matches);
		bool is_kept = matches.count;
		struct uprobe_file taken = *file;
		struct image *names = image_retain(file->image); /* which the matches point into */
		struct timed_file *kept = is_kept ? keep_file(rows, &taken) : NULL;

		if (rows->files.count > known)
			kept->came_late = came_late;
		vec_foreach (match, &matches)
			add_match(rows, number, kept, match);
		if (!is_kept)
			uprobe_file_close(&taken);
		matches_free(&matches);
		image_close(names);
	}
	request->search.found.count = 0;
}

static bool wants_file(const void *pattern, const char *path)
{
	return pattern_wants_object(pattern, path);
}

static void search_processes(struct kernel_rows *rows, struct uprobe_search *search)
{
	char *const *command = host_command(rows->host);
	bool is_starting = command && !host_is_under_way(rows->host);
	pid_vec pids = {0};

	kernel_processes(rows->program.kernel, &pids);
	vec_remove_value(&pids, getpid());
	if (is_starting)
		vec_remove_value(&pids, kernel_options(rows->program.kernel)->pids.items[0]);
	vec_foreach (pid, &pids)
		uprobe_search_process(search, *pid);
	if (is_starting)
		uprobe_search_command(search, *command);
	vec_free(&pids);
}

/* An object that the pattern names is probed before any process has loaded it, if it can be found.
 */
static void search_named_object(const struct pattern *pattern, struct uprobe_search *search)
{
	const char *text = pattern_text(pattern), *function = pattern_function(pattern);

	if (function == text)
		return;
	char *object = mem_strndup(text, (size_t)(function - 1 - text));
	char *path = strpbrk(object, "*?[") ? NULL : command_find_program(object);

	if (path)
		uprobe_search_path(search, path);
	else if (*object != '*')
		uprobe_search_installed(search);
	free(path);
	free(object);
}

/* New files are watched for first, so that none slips through while the others are listed. */
bool request_user_functions(struct kernel_rows *rows, uint32_t number, struct error *err)
{
	struct kernel_request *request = rows->requests.items[number - 1];

	request->pattern = pattern_parse(request->text, err);
	if (!request->pattern || !program_watch_files(rows, err))
		return false;
	request->search = (struct uprobe_search){wants_file, .context = request->pattern};
	search_processes(rows, &request->search);
	if (host_is_system(rows->host))
		search_named_object(request->pattern, &request->search);
	match_found_files(rows, number, false);
	return true;
}

void explain_user_miss(const struct kernel_rows *rows, const struct kernel_request *request,
                       struct error *err)
{
	struct kernel_functions namesakes = {0};

	error_set(err, "no function matches '%s' in what %s loaded", request->text,
	          host_is_system(rows->host) ? "any process has" : "the target has");
	kernel_functions_find(NULL, request->text, &namesakes);
	if (namesakes.found.count)
		error_append(err, "; for the kernel's, write " KERNEL_PREFIX "%s", request->text);
	else
		error_append(err,
		             "; 'sonde list FILE' shows a file's functions. Lines, inlined "
		             "copies and Python functions need a trace that attaches, with -p");
	vec_free(&namesakes.found);
}

/* If the process has ended already, the next one that loads the file is to be heard of. */
void look_at_new_files(struct kernel_rows *rows)
{
	struct error err;

	if (!rows->new_files.count || rows->stop_ns)
		return;
	for (uint32_t number = 1; number <= rows->requests.count; number++) {
		struct kernel_request *request = rows->requests.items[number - 1];

		if (!request->pattern || request->withdrawn)
			continue;
		bool is_read = false;

		vec_foreach (file, &rows->new_files) {
			if (file == rows->new_files.items || file[-1].pid != file->pid)
				is_read = uprobe_search_process(&request->search, (pid_t)file->pid);
			if (!is_read)
				bpf_map_delete_elem(
				        kernel_library_map_fd(rows->program.library, "known_files"),
				        &file->key);
		}
		match_found_files(rows, number, true);
	}
	rows->new_files.count = 0;
	if (!kernel_rows_arm(rows, &err))
		host_warn(rows->host, "cannot probe a file that was loaded: %s", err.message);
}
