/* Matches requests against the loaded files to make rows, and asks the engine for their probes. */
#include <inttypes.h>
#include <string.h>

#include "analyses/timing/copy_plan.h"
#include "analyses/timing/private.h"
#include "analyses/timing/python.h"
#include "base/error.h"
#include "base/mem.h"
#include "breakpoints/plan/survey.h"
#include "breakpoints/regions/matching.h"
#include "engine/loaded.h"
#include "symbols/demangle.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/image.h"
#include "symbols/lookup/pattern.h"
#include "tracer/proc/layout.h"

/* ---- Rows ---- */

bool timing_row_is_exact(const struct timing_row *row)
{
	vec_foreach (request, &row->requests)
		if (!(*request)->withdrawn && !(*request)->is_typed)
			return true;
	return timing_row_is_wanted_by(row, &row->exact_requests);
}

struct timing_row *timing_add_row(struct timing *timing, struct timing_file *file)
{
	if (timing->rows.count + 1 >= FUNCTION_LIMIT) {
		timing->functions_refused++;
		return NULL;
	}
	struct timing_row *row = mem_zalloc(sizeof(*row));

	vec_push(&timing->rows, row);
	row->id = (uint32_t)timing->rows.count;
	row->file = file;
	row->saves_arguments = timing->options.slower_ns && !timing->options.skips_arguments;
	if (timing->options.slower_ns)
		timing_store_threshold(timing, row, timing->options.slower_ns);
	__atomic_store_n(&timing->row_count, row->id, __ATOMIC_RELEASE);
	return row;
}

static struct timing_row *create_row(struct timing *timing, struct timing_file *file,
                                     const struct region_match *found)
{
	struct timing_row *row = timing_add_row(timing, file);

	if (!row)
		return NULL;
	row->addr = found->match.addr;
	row->is_ifunc = found->match.is_ifunc;
	row->has_function = found->has_function;
	map_put(row->is_ifunc ? &file->ifuncs : &file->rows, region_match_key(found), row);
	return row;
}

/* A row takes the first name that was typed in full. Until there is one, it has the first name that
 * matched. */
static void name_row(struct timing_row *row, const struct match *match, bool exactly)
{
	if (row->name && (row->named_exactly || !exactly)) {
		if (exactly && !row->alias && strcmp(row->name, match->name) != 0)
			row->alias = mem_strdup(match->name);
		return;
	}
	free(row->name);
	free(row->symbol);
	free(row->note);
	row->name = mem_strdup(match->name);
	row->note = match->note ? mem_strdup(match->note) : NULL;
	row->symbol =
	        match->raw && strcmp(match->raw, match->name) != 0 ? mem_strdup(match->raw) : NULL;
	row->named_exactly = exactly;
}

static bool row_has_request(const struct timing_row *row, const struct timing_request *request)
{
	vec_foreach (known, &row->requests)
		if (*known == request)
			return true;
	return false;
}

/* Gives a copy to its function's row, unless that or the copy itself was asked for otherwise. */
static bool add_copy(struct timing *timing, struct timing_file *file, struct region_match *found)
{
	const struct match *match = &found->match;
	struct timing_row *row = match->copy_of ? map_get(&file->rows, match->copy_of) : NULL;

	if (!row || map_get(&file->rows, match->addr))
		return false;
	if (!row->region) {
		row->region = found->region;
		found->region = NULL;
	}
	if (map_get(&file->copies, match->addr))
		return true;
	map_put(&file->copies, match->addr, row);
	vec_push(&row->copies, (struct timing_copy){match->addr, match->is_part});
	timing_row_update(timing, row);
	return true;
}

/* It may take over the region. */
static void add_match(struct timing *timing, struct timing_file *file,
                      struct timing_request *request, struct region_match *found)
{
	const struct match *match = &found->match;
	struct timing_row *row =
	        map_get(match->is_ifunc ? &file->ifuncs : &file->rows, region_match_key(found));

	request->matched = true;
	if (add_copy(timing, file, found))
		return;
	/* A callee that is a copy is counted already. One that the user names gets its own row. */
	if (!row && !request->is_typed && !match->is_ifunc)
		row = map_get(&file->copies, match->addr);
	if (!row)
		row = create_row(timing, file, found);
	if (row && !row->region) {
		row->region = found->region;
		found->region = NULL;
	}
	if (!row || row_has_request(row, request))
		return;
	vec_push(&row->requests, request);
	bool is_named = request->is_typed && match->is_exact;

	if (is_named)
		vec_push(&row->exact_requests, request);
	if (is_named)
		row->lacks_probe = false;
	if (is_named && row->verdict.engine == PROBE_NONE)
		row->verdict.reason = NULL; /* it may have been left out as a glob's match */
	name_row(row, match, is_named);
	timing_row_update(timing, row);
}

/* ---- Matching ---- */

static struct timing_request *request_at(struct timing *timing, size_t index)
{
	pthread_mutex_lock(&timing->lock);
	struct timing_request *request =
	        index < timing->requests.count ? timing->requests.items[index] : NULL;

	pthread_mutex_unlock(&timing->lock);
	return request;
}

static bool is_wanted(struct timing *timing, const char *path)
{
	const struct timing_request *request;

	for (size_t i = 0; (request = request_at(timing, i)); i++) {
		if (request->file && strcmp(request->file->path, path) == 0)
			return true;
		vec_foreach (pattern, &request->patterns)
			if (region_pattern_wants(*pattern, path))
				return true;
	}
	return false;
}

static struct match match_place(struct image *img, const struct timing_place *place)
{
	const struct code_range *range = image_range_at(img, place->addr);
	const char *raw =
	        range && range->symbol && range->addr == place->addr ? range->symbol->name : NULL;

	return (struct match){.addr = place->addr,
	                      .name = raw ? demangle(raw) : mem_printf("0x%" PRIx64, place->addr),
	                      .raw = raw,
	                      .is_ifunc = place->is_ifunc};
}

static enum copies_wanted copies_for(const struct timing *timing, const struct timing_file *file,
                                     const struct timing_request *request,
                                     const struct pattern *pattern, const struct layout *layout)
{
	if (!request->is_typed)
		return COPIES_NONE;
	bool is_likely = file->is_program || (!request->matched && debug_info_exists(file->image) &&
	                                      timing_has_no_symbol(pattern, layout));

	return region_pattern_copies(pattern, timing->options.inlined, is_likely);
}

static void apply_request(struct timing *timing, struct timing_file *file,
                          struct timing_request *request, const struct layout *layout)
{
	region_match_vec matches = {0};
	bool has_partial = false;

	vec_foreach (pattern, &request->patterns)
		region_pattern_match(*pattern, file->image, file->path,
		                     copies_for(timing, file, request, *pattern, layout), &matches);
	if (request->file == file)
		vec_foreach (place, &request->places)
			vec_push(&matches, (struct region_match){match_place(file->image, place),
			                                         .has_function = true});
	vec_foreach (found, &matches)
		has_partial |= found->match.is_partial;
	bool takes_partial = has_partial && timing_takes_partial_match(request, file, layout);

	pthread_mutex_lock(&timing->lock);
	vec_foreach (match, &matches)
		if (takes_partial || !match->match.is_partial)
			add_match(timing, file, request, match);
	pthread_mutex_unlock(&timing->lock);
	region_matches_free(&matches);
}

/* Each request is matched against a file once, however often the file is loaded or armed. */
static struct timing_file *match_file(struct timing *timing, const char *path, struct image *img,
                                      bool is_program, const struct layout *layout)
{
	struct timing_request *request;

	pthread_mutex_lock(&timing->matching);
	struct timing_file *file = timing_find_file(timing, path, img);

	file->is_program = is_program;
	for (; (request = request_at(timing, file->requests_applied)); file->requests_applied++)
		apply_request(timing, file, request, layout);
	pthread_mutex_unlock(&timing->matching);
	return file;
}

/* ---- Choosing ---- */

static void resolve_ifunc(struct timing *timing, struct choice *choice, struct timing_row *ifunc)
{
	uint64_t addr = choice_resolve(choice, ifunc->addr);

	if (!addr)
		return;
	pthread_mutex_lock(&timing->lock);
	struct match match = {
	        .addr = addr, .name = ifunc->name, .raw = ifunc->symbol, .note = ifunc->note};

	vec_foreach (request, &ifunc->requests) {
		match.is_exact = false;
		vec_foreach (exact, &ifunc->exact_requests)
			match.is_exact |= *exact == *request;
		if ((*request)->number > ifunc->removed_after)
			add_match(timing, ifunc->file, *request,
			          &(struct region_match){match, .has_function = true});
	}
	if (!ifunc->resolved) {
		ifunc->resolved = true;
		timing_row_update(timing, ifunc);
	}
	pthread_mutex_unlock(&timing->lock);
}

static int compare_row_ids(const void *a, const void *b)
{
	const struct timing_row *const *left = a, *const *right = b;

	return (int)(*left)->id - (int)(*right)->id;
}

static void resolve_ifuncs(struct timing *timing, struct choice *choice, struct timing_file *file)
{
	VEC(struct timing_row *) ifuncs = {0};

	pthread_mutex_lock(&timing->lock);
	map_foreach (entry, &file->ifuncs)
		vec_push(&ifuncs, entry->value);
	pthread_mutex_unlock(&timing->lock);
	vec_sort(&ifuncs, compare_row_ids); /* so that the first name asked for wins */
	vec_foreach (ifunc, &ifuncs)
		resolve_ifunc(timing, choice, *ifunc);
	vec_free(&ifuncs);
}

/* Debug information is slow to read, so the lock is not held meanwhile. */
static void plan_copies(struct timing *timing, struct timing_file *file)
{
	VEC(struct timing_row *) rows = {0};

	pthread_mutex_lock(&timing->lock);
	map_foreach (entry, &file->rows) {
		struct timing_row *row = entry->value;

		if (row->probed && row->has_function && row->saves_arguments && !row->has_plan)
			vec_push(&rows, row);
	}
	pthread_mutex_unlock(&timing->lock);
	vec_foreach (row, &rows) {
		struct copy_plan plan = copy_plan_of(file->image, (*row)->addr);

		pthread_mutex_lock(&timing->lock);
		timing_store_plan(timing, *row, &plan);
		pthread_mutex_unlock(&timing->lock);
	}
	vec_free(&rows);
}

typedef VEC(struct want) want_vec;

static void add_wants(const struct timing_row *row, uint32_t lane, want_vec *wants)
{
	struct want want = {.addr = row->addr,
	                    .consumer = {.kind = CONSUMER_TIMING, .id = lane + row->id},
	                    .paired = row->saves_arguments,
	                    .may_trap = timing_row_is_wanted_by(row, &row->exact_requests)};

	if (row->has_function)
		vec_push(wants, want);
	vec_foreach (copy, &row->copies) {
		const struct timing_row *own = map_get(&row->file->rows, copy->addr);

		if (own && own->probed)
			continue;
		vec_push(wants, want);
		vec_last(wants)->addr = copy->addr;
		vec_last(wants)->is_part = copy->is_part;
	}
	want.consumer.moment = ON_INSTRUCTION;
	for (size_t i = 0; row->region && i < row->region->probes.count; i++) {
		want.edge = row->region->probes.items[i];
		want.addr = want.edge.addr;
		vec_push(wants, want);
	}
}

void timing_choose(void *context, struct choice *choice)
{
	struct timing *timing = context;
	struct image *img = is_wanted(timing, choice_path(choice)) ? choice_image(choice) : NULL;
	uint64_t python_loop = python_timing_choose(timing, choice);
	want_vec wants = {0};

	if (!img)
		return;
	struct timing_file *file = match_file(timing, choice_path(choice), img,
	                                      choice_is_program(choice), choice_layout(choice));

	pthread_mutex_lock(&timing->matching);
	if (!timing_settle_partial_matches(timing, file, choice_layout(choice)))
		choice_ask_again(choice);
	pthread_mutex_unlock(&timing->matching);
	resolve_ifuncs(timing, choice, file);
	plan_copies(timing, file);
	pthread_mutex_lock(&timing->lock);
	map_foreach (entry, &file->rows) {
		struct timing_row *row = entry->value;

		if (python_loop && row->addr == python_loop)
			row->verdict.reason = "its probe is timing Python functions";
		else if (row->probed)
			add_wants(row, timing->lane, &wants);
	}
	pthread_mutex_unlock(&timing->lock);
	vec_foreach (want, &wants)
		choice_want(choice, want);
	vec_free(&wants);
}

/* ---- Requests ---- */

static uint32_t submit(struct timing *timing, struct timing_request *request)
{
	pthread_mutex_lock(&timing->lock);
	vec_push(&timing->requests, request);
	request->number = (uint32_t)timing->requests.count;
	python_timing_changed(timing);
	pthread_mutex_unlock(&timing->lock);
	return request->number;
}

static uint32_t submit_pattern(struct timing *timing, const char *text, bool is_typed,
                               struct error *err)
{
	struct pattern *pattern = pattern_parse(text, err);

	if (!pattern)
		return 0;
	struct timing_request *request = mem_zalloc(sizeof(*request));

	request->is_typed = is_typed;
	vec_push(&request->patterns, pattern);
	return submit(timing, request);
}

uint32_t timing_add_pattern(struct timing *timing, const char *text, struct error *err)
{
	return submit_pattern(timing, text, true, err);
}

uint32_t timing_add_suggestion(struct timing *timing, const char *text)
{
	return submit_pattern(timing, text, false, NULL);
}

/* A GOT slot that is bound to no name belongs to an ifunc of the file itself. */
static void add_unnamed_slot(struct timing_request *request, struct image *img, uint64_t slot)
{
	size_t count;
	const struct relocation *relocations = image_relocations(img, &count);

	for (size_t i = 0; i < count; i++) {
		uint64_t addr = (uint64_t)relocations[i].addend;

		if (relocations[i].addr == slot && image_range_at(img, addr))
			vec_push(&request->places,
			         (struct timing_place){.addr = addr, .is_ifunc = true});
	}
}

static void add_callee(struct timing_request *request, struct image *img,
                       const struct callee *callee)
{
	if (callee->addr) {
		vec_push(&request->places, (struct timing_place){.addr = callee->addr});
	} else if (callee->symbol) {
		struct pattern *pattern = pattern_parse(callee->symbol, NULL);

		if (pattern)
			vec_push(&request->patterns, pattern);
	} else {
		add_unnamed_slot(request, img, callee->slot);
	}
}

uint32_t timing_add_callees(struct timing *timing, uint32_t id, struct error *err)
{
	callee_vec callees = {0};

	pthread_mutex_lock(&timing->lock);
	const struct timing_row *row = timing_row(timing, id);

	pthread_mutex_unlock(&timing->lock);
	if (!row || row->is_ifunc)
		return error_set(err, "this trace probes no function number %u", id);
	if (row->python.is_one)
		return submit(timing, mem_dup(&(struct timing_request){.python_caller = row},
		                              sizeof(struct timing_request)));
	if (!row->has_function)
		return error_set(err, "only a function with code of its own has callees to list");
	uint64_t addr;
	struct image *img = timing_row_image(timing, id, &addr);

	if (!img)
		return error_set(err, "no traced process has this function any more");
	struct timing_request *request = mem_zalloc(sizeof(*request));
	struct survey *survey = survey_open(img);

	request->file = row->file;
	survey_callees(survey, row->addr, &callees);
	vec_foreach (callee, &callees)
		if (callee->addr != row->addr)
			add_callee(request, img, callee);
	vec_free(&callees);
	survey_close(survey);
	image_close(img);
	if (request->patterns.count || request->places.count)
		return submit(timing, request);
	free(request);
	return error_set(err, "this function calls no other, unless through a pointer");
}

void timing_request_rows(struct timing *timing, uint32_t number, timing_ids *out)
{
	const struct timing_request *request = request_at(timing, (size_t)number - 1);

	pthread_mutex_lock(&timing->lock);
	vec_foreach (row, &timing->rows)
		if ((*row)->shown && row_has_request(*row, request))
			vec_push(out, (*row)->id);
	pthread_mutex_unlock(&timing->lock);
}

void timing_withdraw(struct timing *timing, uint32_t number)
{
	struct timing_request *request = request_at(timing, (size_t)number - 1);

	if (!request)
		return;
	pthread_mutex_lock(&timing->lock);
	request->withdrawn = true;
	python_timing_changed(timing);
	vec_foreach (row, &timing->rows)
		if (row_has_request(*row, request))
			timing_row_update(timing, *row);
	pthread_mutex_unlock(&timing->lock);
}

/* ---- Patterns that match nothing ---- */

static void match_layout(struct timing *timing, const struct layout *layout)
{
	size_t count;
	const struct layout_object *objects = layout_objects(layout, &count);

	for (size_t i = 0; i < count; i++)
		if (objects[i].image && is_wanted(timing, objects[i].path))
			match_file(timing, objects[i].path, objects[i].image, objects[i].is_program,
			           layout);
}

bool timing_check(struct timing *timing, struct error *err)
{
	struct loaded loaded = loaded_read(timing->engine);
	const struct timing_request *missed = NULL;
	size_t first = timing->requests_checked;

	vec_foreach (process, &loaded.processes)
		match_layout(timing, process->layout);
	bool has_python = python_timing_is_loaded(&loaded);

	loaded_free(&loaded);
	pthread_mutex_lock(&timing->lock);
	timing->requests_checked = timing->requests.count;
	for (size_t i = first; i < timing->requests.count && !missed; i++) {
		const struct timing_request *request = timing->requests.items[i];

		if (timing_request_is_unmatched(request) &&
		    !(has_python && python_timing_pattern_of(request)))
			missed = request;
	}
	pthread_mutex_unlock(&timing->lock);
	if (!missed)
		return true;
	loaded_explain_miss(timing->engine, missed->patterns.items[0], err);
	for (size_t i = first; i < timing->requests_checked; i++)
		timing_withdraw(timing, (uint32_t)i + 1);
	return false;
}

void timing_free_requests(struct timing *timing)
{
	vec_foreach (request, &timing->requests) {
		vec_foreach (pattern, &(*request)->patterns)
			pattern_free(*pattern);
		vec_free(&(*request)->patterns);
		vec_free(&(*request)->places);
		map_free(&(*request)->images_searched);
		free(*request);
	}
	vec_free(&timing->requests);
	timing_free_files(timing);
}
