#include "analyses/timing/python.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "agent/consumer.h"
#include "analyses/timing/python_names.h"
#include "base/buffer.h"
#include "base/dict.h"
#include "base/error.h"
#include "base/file.h"
#include "base/macros.h"
#include "base/mem.h"
#include "engine/loaded.h"
#include "stacks/runtimes/python/machine.h"
#include "stacks/runtimes/python/objects.h"
#include "stats/python_probe.h"
#include "symbols/lookup/pattern.h"
#include "tracer/proc/maps.h"
#include "tracer/proc/status.h"

enum {
	SOURCE_SIZE_MAX = 4 << 20,
	MAIN_STACK_MAX = 64 << 20, /* is assumed if there is no limit */
};

/* One build of CPython. */
struct interpreter {
	struct python_probe probe;
	struct python_build build; /* but for `runtime` */
};

/* The timing's lock guards it. */
struct python_timing {
	uint32_t tables; /* the offset of the struct python_tables, once they are needed */
	VEC(struct interpreter *) interpreters;
	struct dict files;     /* a struct timing_file for each path */
	struct dict functions; /* the rows, by file, name and first line */
	struct verdict verdict;
	char *refusal; /* why some CPython could not be probed */
	bool has_greenlets;
	bool is_outdated; /* some answers that the agent remembers */
};

struct python_timing *python_timing_create(void)
{
	return mem_zalloc(sizeof(struct python_timing));
}

void python_timing_free(struct python_timing *python)
{
	vec_free_with_items(&python->interpreters);
	dict_free_with_values(&python->files);
	dict_free(&python->functions);
	free(python->refusal);
	free(python);
}

/* ---- Requests ---- */

const struct pattern *python_timing_pattern_of(const struct timing_request *request)
{
	return request->is_typed && python_pattern_is(request->patterns.items[0])
	               ? request->patterns.items[0]
	               : NULL;
}

static bool learns_callers(const struct timing *timing)
{
	vec_foreach (request, &timing->requests)
		if ((*request)->python_caller && !(*request)->withdrawn)
			return true;
	return false;
}

void python_timing_changed(struct timing *timing)
{
	struct python_tables *tables =
	        arena_follow(engine_arena(timing->engine), timing->python->tables);

	if (!tables)
		return;
	timing->python->is_outdated = false;
	tables->learns_callers = learns_callers(timing);
	tables->has_greenlets = timing->python->has_greenlets;
	__atomic_fetch_add(&tables->epoch, 1, __ATOMIC_SEQ_CST);
}

void python_timing_tick(struct timing *timing)
{
	pthread_mutex_lock(&timing->lock);
	if (timing->python->is_outdated)
		python_timing_changed(timing);
	pthread_mutex_unlock(&timing->lock);
}

bool python_timing_is_loaded(const struct loaded *loaded)
{
	vec_foreach (object, &loaded->objects)
		if (python_is_in((*object)->image, (*object)->is_program))
			return true;
	return false;
}

bool python_timing_explain_miss(struct timing *timing, const struct timing_request *request,
                                struct error *err)
{
	const struct pattern *pattern = python_timing_pattern_of(request);
	const struct python_timing *python = timing->python;

	pthread_mutex_lock(&timing->lock);
	const char *why = python->refusal ?: python->verdict.engine ? NULL : python->verdict.reason;
	bool explains = pattern && (why || python->interpreters.count);

	if (explains && why)
		error_set(err, "cannot time '%s': %s", pattern_text(pattern), why);
	else if (explains)
		error_set(err,
		          "no Python function that matches '%s' was called; '*.py:*' shows those "
		          "that are",
		          pattern_text(pattern));
	pthread_mutex_unlock(&timing->lock);
	return explains;
}

/* ---- The probe ---- */

/* Every Python call pays for the probe, so it goes once the last function is paused or removed,
 * though a pattern might match another later. */
static bool is_probe_wanted(const struct timing *timing)
{
	vec_foreach (entry, &timing->python->functions.entries)
		if ((*entry)->value && ((const struct timing_row *)(*entry)->value)->probed)
			return true;
	vec_foreach (request, &timing->requests)
		if (python_timing_pattern_of(*request) && timing_request_is_unmatched(*request))
			return true;
	return false;
}

static bool describe_probe(const struct layout_object *object, struct interpreter *out,
                           struct error *err)
{
	const struct python_offsets *at = &out->build.at;
	uint64_t list = out->build.runtime - object->bias + at->runtime_interpreters;
	uint32_t eval_frame = python_offset_in_getter(
	        object->image,
	        python_symbol(object->image, "_PyInterpreterState_GetEvalFrameFunc"));

	if (list > UINT32_MAX || at->interpreter_next > UINT16_MAX ||
	    (out->build.minor >= 11 && (!eval_frame || eval_frame > UINT16_MAX)))
		return error_set(err, "%s is built in an unusual way; use 'sonde profile' instead",
		                 object->path);
	out->build.runtime = 0;
	out->probe = (struct python_probe){.interpreters = (uint32_t)list,
	                                   .minor = out->build.minor,
	                                   .interpreter_next = at->interpreter_next,
	                                   .eval_frame = out->build.minor >= 11 ? eval_frame : 0,
	                                   .thread_interpreter = at->thread_interpreter,
	                                   .thread_frame = at->thread_frame,
	                                   .thread_recursion = at->thread_recursion,
	                                   .thread_chunk = at->thread_chunk,
	                                   .frame_previous = at->frame_previous,
	                                   .cframe_frame = at->cframe_frame,
	                                   .frame_code = at->frame_code,
	                                   .frame_owner = at->frame_owner,
	                                   .frame_instruction = at->frame_instruction,
	                                   .frame_state = at->frame_state,
	                                   .generator_frame = at->generator_frame,
	                                   .generator_state = at->generator_state,
	                                   .code_name = at->code_name,
	                                   .code_file = at->code_file,
	                                   .code_first_line = at->code_first_line,
	                                   .code_flags = at->code_flags,
	                                   .string_length = at->string_length,
	                                   .string_data = at->string_ascii_data};
	return true;
}

/* Returns the lasting copy of the probe, or NULL if there is no room for it. Needs the lock. */
static const struct python_probe *keep_probe(struct timing *timing, struct interpreter *found)
{
	struct python_timing *python = timing->python;

	if (!python->tables) {
		python->tables = engine_allocate(timing->engine, sizeof(struct python_tables));
		python_timing_changed(timing);
	}
	found->probe.tables = python->tables;
	found->probe.lane = timing->lane;
	vec_foreach (known, &python->interpreters) {
		if (memcmp(&(*known)->probe, &found->probe, sizeof(found->probe)) == 0)
			return &(*known)->probe;
		found->probe.number++;
	}
	if (!python->tables || python->interpreters.count == UINT16_MAX)
		return NULL;
	vec_push(&python->interpreters, mem_dup(found, sizeof(*found)));
	return &(*vec_last(&python->interpreters))->probe;
}

/* The thread that loads the module waits for this, so the agent knows before the first switch.
 * Needs the lock. */
static void look_for_greenlets(struct timing *timing, const struct layout_object *object)
{
	if (timing->python->has_greenlets || fnmatch("*/_greenlet*.so", object->path, 0) != 0)
		return;
	timing->python->has_greenlets = true;
	python_timing_changed(timing);
}

uint64_t python_timing_choose(struct timing *timing, struct choice *choice)
{
	const struct layout_object *object = choice_object(choice);
	struct want want = {.consumer.kind = CONSUMER_TIMING};
	struct interpreter found;
	struct error err = {0};

	pthread_mutex_lock(&timing->lock);
	look_for_greenlets(timing, object);
	bool is_wanted = is_probe_wanted(timing);

	pthread_mutex_unlock(&timing->lock);
	if (!is_wanted || !object->image || !python_is_in(object->image, object->is_program))
		return 0;
	want.addr = python_symbol(object->image, "_PyEval_EvalFrameDefault");
	bool is_known = python_identify(choice_pid(choice), object, &found.build, &err) &&
	                describe_probe(object, &found, &err) &&
	                (want.addr || error_set(&err, "%s is stripped of too much", object->path));

	pthread_mutex_lock(&timing->lock);
	if (is_known)
		want.python = keep_probe(timing, &found);
	else if (*err.message && !timing->python->refusal)
		timing->python->refusal = mem_strdup(err.message);
	pthread_mutex_unlock(&timing->lock);
	if (!want.python)
		return 0;
	choice_want(choice, &want);
	return want.addr;
}

void python_timing_placed(struct timing *timing, const struct verdict *verdict)
{
	verdict_add(&timing->python->verdict, *verdict);
}

/* ---- Rows ---- */

static struct dict_key key_of(const struct python_code *code, struct buffer *bytes)
{
	bytes->size = 0;
	buffer_add(bytes, code->file, strlen(code->file) + 1);
	buffer_add(bytes, code->name, strlen(code->name));
	return (struct dict_key){bytes->data, bytes->size, code->marks.first_line};
}

static struct timing_row *find_row(const struct timing *timing, const struct python_code *code)
{
	struct buffer bytes = {0};
	struct timing_row *row =
	        code ? dict_get(&timing->python->functions, key_of(code, &bytes)) : NULL;

	buffer_free(&bytes);
	return row;
}

static struct timing_row *add_row(struct timing *timing, const struct python_code *code,
                                  const char *name)
{
	struct dict_entry *file = dict_add(&timing->python->files, dict_text(code->file, 0));
	struct buffer bytes = {0};

	if (!file->value)
		file->value = mem_dup(&(struct timing_file){.path = file->bytes},
		                      sizeof(struct timing_file));
	struct timing_row *row = timing_add_row(timing, file->value);

	if (!row)
		return NULL;
	row->name = mem_strdup(name);
	row->python =
	        (struct timing_python_row){true, (uint32_t)code->marks.first_line, code->flags};
	row->has_source = true;
	row->verdict.engine = timing->python->verdict.engine ?: PROBE_JUMP;
	dict_put(&timing->python->functions, key_of(code, &bytes), row);
	buffer_free(&bytes);
	return row;
}

static bool is_file_wanted(const struct timing *timing, const char *path)
{
	vec_foreach (request, &timing->requests) {
		const struct pattern *pattern = python_timing_pattern_of(*request);

		if (!(*request)->withdrawn &&
		    ((*request)->python_caller ||
		     (pattern && python_pattern_fits_file(pattern, path))))
			return true;
	}
	return false;
}

static void add_request(struct timing *timing, struct timing_row *row,
                        struct timing_request *request)
{
	vec_foreach (known, &row->requests)
		if (*known == request)
			return;
	request->matched = true;
	vec_push(&row->requests, request);
	if (request->is_typed && !strpbrk(pattern_function(request->patterns.items[0]), "*?["))
		vec_push(&row->exact_requests, request);

	/* The agent may have been told, for another caller, that the function is not wanted. */
	timing->python->is_outdated |= request->python_caller != NULL;
	timing_row_update(timing, row);
}

/* Returns the function's id if it is to be timed, else 0. Needs the lock. */
static uint32_t match(struct timing *timing, const struct python_code *code, const char *name,
                      const struct python_code *caller)
{
	struct timing_row *row = find_row(timing, code);
	const struct timing_row *calling_row = find_row(timing, caller);

	vec_foreach (each, &timing->requests) {
		struct timing_request *request = *each;
		const struct pattern *pattern = python_timing_pattern_of(request);
		bool fits = pattern ? python_pattern_fits_file(pattern, code->file) &&
		                              python_pattern_fits_name(pattern, name)
		                    : calling_row && calling_row != row &&
		                              request->python_caller == calling_row;

		if (fits && !request->withdrawn && (row || (row = add_row(timing, code, name))))
			add_request(timing, row, request);
	}
	return row && row->probed ? row->id : 0;
}

/* The caller frees it. */
static char *qualified_name(const struct python_reader *reader, const struct python_code *code)
{
	if (reader->build.minor >= 11 || *code->name == '<')
		return mem_strdup(code->name);
	char *path = mem_printf("/proc/%d/%s/%s", reader->tid, *code->file == '/' ? "root" : "cwd",
	                        code->file);
	struct buffer source = {0};
	struct stat facts;

	if (stat(path, &facts) == 0 && S_ISREG(facts.st_mode))
		file_read(path, SOURCE_SIZE_MAX, &source);
	char *name =
	        python_qualify(buffer_text(&source), code->name, (uint32_t)code->marks.first_line);

	buffer_free(&source);
	free(path);
	return name;
}

static bool is_ascii(const char *text)
{
	while (*text && !(*text & 0x80))
		text++;
	return !*text;
}

static uint64_t identify(struct timing *timing, struct python_reader *reader, uint64_t code_addr,
                         uint64_t caller_addr)
{
	const struct python_code *code = python_read_code(reader, code_addr);
	const struct python_code *caller = python_read_code(reader, caller_addr);

	if (!code)
		return 0;
	pthread_mutex_lock(&timing->lock);
	bool is_wanted = is_file_wanted(timing, code->file);

	pthread_mutex_unlock(&timing->lock);
	if (!is_wanted) /* the agent can tell apart only the paths that are in ASCII */
		return is_ascii(code->file) ? PYTHON_FILE_UNWANTED : 0;
	char *name = qualified_name(reader, code);

	pthread_mutex_lock(&timing->lock);
	uint32_t id = match(timing, code, name, caller);

	pthread_mutex_unlock(&timing->lock);
	free(name);
	return id;
}

/* Half-way from the stack pointer to the end of the stack, or 0. The main thread's stack grows. */
static uint64_t stack_floor(struct tracee *tracee, uint64_t sp)
{
	struct maps maps = {0};
	const struct mapping *stack =
	        maps_read(tracee_tid(tracee), &maps, NULL) ? maps_find(&maps, sp) : NULL;
	uint64_t end = stack ? stack->start : 0;

	if (stack && strcmp(stack->path, "[stack]") == 0)
		end = stack->end - MIN_OF(status_limit(tracee_tid(tracee), RLIMIT_STACK),
		                          (uint64_t)MAIN_STACK_MAX);
	maps_free(&maps);
	return end && end < sp ? end + (sp - end) / 2 : 0;
}

uint64_t python_timing_answer(struct timing *timing, struct tracee *tracee, uint16_t question,
                              const uint64_t args[4])
{
	struct python_reader reader = {.tid = tracee_tid(tracee)};

	if (question == ASK_STACK_FLOOR)
		return stack_floor(tracee, args[0]);
	pthread_mutex_lock(&timing->lock);
	if (args[0] < timing->python->interpreters.count)
		reader.build = timing->python->interpreters.items[args[0]]->build;
	pthread_mutex_unlock(&timing->lock);
	uint64_t answer = reader.build.minor ? identify(timing, &reader, args[1], args[2]) : 0;

	python_reader_free(&reader);
	return answer;
}

const char *python_timing_note(const struct timing_row *row)
{
	if (row->python.flags & PYTHON_COROUTINE)
		return "a coroutine: a call lasts until it ends, and its self time is while it "
		       "runs";
	if (row->python.flags & PYTHON_RESUMABLE)
		return "a generator: a call is all the time that it runs, until it ends";
	return NULL;
}

static bool may_name(const struct timing *timing, const char *method)
{
	vec_foreach (request, &timing->requests) {
		const struct pattern *pattern = python_timing_pattern_of(*request);
		const char *name = pattern ? pattern_function(pattern) : "";
		const char *last = strrchr(name, '.');

		if (!(*request)->withdrawn && fnmatch(last ? last + 1 : name, method, 0) == 0)
			return true;
	}
	return false;
}

/* Two specialised instructions call a method inside the loop whatever `eval_frame` is. */
void python_timing_warn(struct timing *timing, struct report *report)
{
	pthread_mutex_lock(&timing->lock);
	vec_foreach (interpreter, &timing->python->interpreters) {
		const struct python_build *build = &(*interpreter)->build;

		if (build->minor == 11 && build->micro < 4 && may_name(timing, "__getitem__"))
			report_add_string(&report->notes,
			                  "Before 3.11.4, Python hides from sonde the calls of "
			                  "__getitem__ that hot code makes by a subscript.");
		if (build->minor == 13 && may_name(timing, "__init__"))
			report_add_string(
			        &report->notes,
			        "Python 3.13 hides from sonde the calls of __init__ that "
			        "are made by code which was hot before the probes went in.");
	}
	pthread_mutex_unlock(&timing->lock);
}
