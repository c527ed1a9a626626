/* The functions that a row's function calls, for the viewer's drill-down. */
#include <string.h>

#include "analyses/timing/kernel/private.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/code/instruction.h"
#include "breakpoints/plan/survey.h"
#include "kernel/function_list.h"
#include "kernel/inspector.h"
#include "stacks/kernel_names.h"
#include "symbols/image.h"

enum {
	FUNCTION_SIZE_MAX = 1 << 17
};

struct callee_search {
	struct kernel_inspector *inspector;
	struct map seen; /* by address */
	struct kernel_functions callees;
};

static void search_code(struct callee_search *search, const struct kernel_symbol *symbol);

static void add_target(struct callee_search *search, uint64_t target)
{
	const struct kernel_symbol *symbol = kernel_symbol_at(target);

	if (!symbol || map_get(&search->seen, symbol->start))
		return;
	map_put(&search->seen, symbol->start, search);
	if (strstr(symbol->name, ".cold")) {
		search_code(search, symbol);
	} else if (symbol->start == target) {
		char *name = mem_strndup(symbol->name, strcspn(symbol->name, "."));

		kernel_functions_find(symbol->module, name, &search->callees);
		free(name);
	}
}

/* The running code is read, so a call that the kernel has patched in shows as what it is. */
static void search_code(struct callee_search *search, const struct kernel_symbol *symbol)
{
	size_t size = MIN_OF(symbol->end - symbol->start, (uint64_t)FUNCTION_SIZE_MAX);
	uint8_t *bytes = mem_zalloc(size);
	struct instruction instruction;

	kernel_inspector_read(search->inspector, symbol->start, bytes, size);
	for (size_t at = 0; at < size && instruction_decode(bytes + at, size - at,
	                                                    symbol->start + at, &instruction);
	     at += instruction.size)
		if (instruction.kind == INSTRUCTION_CALL || instruction.kind == INSTRUCTION_JUMP ||
		    instruction.kind == INSTRUCTION_BRANCH)
			add_target(search, instruction.target);
	free(bytes);
}

static bool request_kernel_callees(struct kernel_rows *rows, const struct kernel_row *row,
                                   uint32_t request, struct error *err)
{
	struct callee_search search = {kernel_inspector_open(rows->program.kernel, err),
	                               .seen = {0}};
	VEC(const struct kernel_symbol *) pieces = {0};

	if (!search.inspector)
		return false;
	vec_foreach (function, &row->functions) {
		const struct kernel_symbol *symbol = kernel_symbol_at(
		        function->address ?: function_list_address(function->symbol));

		if (!symbol)
			continue;
		map_put(&search.seen, symbol->start, &search);
		vec_push(&pieces, symbol);
	}
	vec_foreach (symbol, &pieces)
		search_code(&search, *symbol);
	request_kernel_functions(rows, request, &search.callees, true);
	bool has_code = pieces.count;

	kernel_inspector_close(search.inspector);
	map_free(&search.seen);
	vec_free(&search.callees.found);
	vec_free(&pieces);
	return has_code ||
	       error_set(err, "the kernel hides its addresses; set kernel.kptr_restrict to 1");
}

/* Only those in its own file, since which file a name is bound to differs between processes. */
static void request_user_callees(struct kernel_rows *rows, const struct kernel_row *row,
                                 uint32_t request)
{
	for (size_t i = 0, count = row->pieces.count; i < count; i++) {
		struct user_piece piece = row->pieces.items[i];
		struct survey *survey = survey_open(piece.file->file.image);
		callee_vec callees = {0};

		survey_callees(survey, piece.addr, &callees);
		vec_foreach (callee, &callees)
			if (callee->addr && callee->addr != piece.addr)
				request_user_function(rows, request, piece.file, callee->addr);
		vec_free(&callees);
		survey_close(survey);
	}
}

uint32_t kernel_rows_add_callees(struct kernel_rows *rows, uint32_t id, struct error *err)
{
	const struct kernel_row *row = row_by_id(rows, id);

	if (!row || !rows->program.library)
		return error_set(err, "this trace probes no function number %u", id);
	uint32_t number = add_request(rows, NULL);
	struct kernel_request *request = *vec_last(&rows->requests);
	bool ok = !row->functions.count || request_kernel_callees(rows, row, number, err);

	request_user_callees(rows, row, number);
	request->withdrawn = !request->matched;
	if (ok && !request->matched)
		error_set(err, "this function calls no other that can be probed, unless through a "
		               "pointer");
	return request->matched ? KERNEL_NUMBERS + number : 0;
}
