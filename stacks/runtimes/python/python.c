#include "stacks/runtimes/python/python.h"

#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "stacks/chain_copy.h"
#include "stacks/runtimes/python/frames.h"
#include "stacks/runtimes/python/machine.h"
#include "tracer/proc/status.h"

enum {
	THREADS_KEPT = 4096
};

struct known_thread {
	pid_t own_id; /* in its pid namespace */
	uint64_t state;
};

struct python {
	struct python_reader reader;
	struct map threads; /* by tid */
	uint64_t loop;      /* _PyEval_EvalFrameDefault, in the image */
};

/* What is copied: one of these for each frame, followed by its name and file. */
struct record {
	uint64_t loop;
	uint64_t unchecked_code; /* its address, if it has yet to be checked against the marks */
	struct python_code_marks marks;
	uint32_t line;
	uint32_t text_size; /* 0 in a last one that stands for missing frames */
};

static bool is_in(const struct layout_object *object)
{
	return python_is_in(object->image, object->is_program);
}

static void *open_python(pid_t pid, const struct layout_object *object, struct error *err)
{
	struct python python = {.loop = python_symbol(object->image, "_PyEval_EvalFrameDefault")};

	return python_identify(pid, object, &python.reader.build, err)
	               ? mem_dup(&python, sizeof(python))
	               : NULL;
}

static void close_python(void *state)
{
	struct python *python = state;

	python_reader_free(&python->reader);
	map_free_with_values(&python->threads);
	free(python);
}

/* ---- At the event ---- */

static uint64_t find_thread(struct python *python, pid_t tid)
{
	struct status status;

	if (python->threads.count > THREADS_KEPT)
		map_free_with_values(&python->threads);
	struct known_thread *thread = map_obtain(&python->threads, (uint64_t)tid, sizeof(*thread));

	if (!thread->own_id)
		thread->own_id = status_read(tid, &status) ? status.own_tid : tid;
	thread->state = python_find_thread(&python->reader, thread->own_id, thread->state);
	return thread->state;
}

static void write_records(struct python *python, uint64_t thread, struct buffer *out)
{
	python_frame_vec frames = {0};
	bool is_whole = !thread || python_read_frames(&python->reader, thread, &frames);

	vec_foreach (frame, &frames) {
		size_t name_size = strlen(frame->code->name) + 1;
		size_t file_size = strlen(frame->code->file) + 1;
		struct record record = {.loop = frame->loop,
		                        .marks = frame->code->marks,
		                        .line = frame->line,
		                        .text_size = (uint32_t)(name_size + file_size)};

		if (!python_code_is_checked(&python->reader, frame->code))
			record.unchecked_code = frame->code_addr;
		buffer_add(out, &record, sizeof(record));
		buffer_add(out, frame->code->name, name_size);
		buffer_add(out, frame->code->file, file_size);
	}
	if (!is_whole)
		buffer_add(out, &(struct record){0}, sizeof(struct record));
	vec_free(&frames);
}

static void copy_frames(void *state, const struct stack_copy *copy, struct buffer *out)
{
	struct python *python = state;

	python->reader.tid = copy->tid;
	write_records(python, find_thread(python, copy->tid), out);
}

/* The thread may have ended since. */
static void copy_from_chain(void *state, const struct stack_copy *copy,
                            const struct chain_copy *chain, struct buffer *out)
{
	struct python *python = state;

	python->reader.tid = copy->pid;
	python->reader.chain = chain;
	python->reader.stack = copy;
	write_records(python, chain->pieces[0].addr - python->reader.build.at.thread_frame, out);
	python->reader.chain = NULL;
	python->reader.stack = NULL;
}

static void describe_chain(void *state, pid_t tid, struct frame_chain *out)
{
	struct python *python = state;
	const struct known_thread *thread = map_get(&python->threads, (uint64_t)tid);

	python->reader.tid = tid;
	if (thread && thread->state)
		*out = python_frame_chain(&python->reader, thread->state);
}

/* Returns the text of the record at *offset, and moves on; NULL after the last. */
static const char *next_record(const struct buffer *copied, size_t *offset, struct record *out)
{
	if (*offset == copied->size)
		return NULL;
	memcpy(out, copied->data + *offset, sizeof(*out));
	*offset += sizeof(*out) + out->text_size;
	return copied->data + *offset - out->text_size;
}

/* ---- Unwinding ---- */

static bool is_loop(const struct python *python, const struct runtime_walk *walk, size_t index)
{
	uint64_t function, site = unwind_frame_site(&walk->stack->frames[index]);

	return site >= walk->object->start && site < walk->object->end &&
	       stack_function_at(walk->copy->layout, site, &function) && function == python->loop;
}

static enum runtime_step step(void *python, struct runtime_walk *walk)
{
	size_t index = walk->stack->depth - 1;
	bool calls_loop = index && walk->is_return;

	if (layout_find(walk->copy->layout, walk->registers.value[REGISTER_PC]) ||
	    (calls_loop && !is_loop(python, walk, index - 1)) ||
	    !python_step_out_of_trampoline(walk, calls_loop))
		return RUNTIME_NOT_MINE;
	walk->stack->frames[index].is_hidden = true;
	return RUNTIME_STEPPED;
}

/* The machine frame, from `first` outwards, whose part of the stack holds that address. */
static size_t frame_around(const struct stack *stack, size_t first, uint64_t addr)
{
	for (size_t i = first; i + 1 < stack->depth; i++)
		if (addr >= stack->frames[i].sp && addr < stack->frames[i + 1].sp)
			return i;
	return stack->depth;
}

static size_t next_loop(const struct python *python, const struct runtime_walk *walk, size_t first)
{
	while (first < walk->stack->depth && !is_loop(python, walk, first))
		first++;
	return first;
}

/* Before 3.11, each Python frame has a call of the loop to itself. But the innermost call may not
 * have begun its frame yet, or may have ended it. */
static size_t first_busy_loop(const struct python *python, const struct runtime_walk *walk)
{
	size_t first = next_loop(python, walk, 0), loops = 0, frames = 0;
	struct record record;

	for (size_t i = first; i < walk->stack->depth; i++)
		loops += is_loop(python, walk, i);
	for (size_t offset = 0; next_record(walk->copied, &offset, &record); frames++)
		if (!record.text_size)
			return first;
	return first + (loops > frames);
}

/* A program that has CPython linked into it has frames of its own too. */
static void hide_by_name(struct runtime_walk *walk)
{
	for (size_t i = 0; i < walk->stack->depth; i++) {
		struct unwind_frame *frame = &walk->stack->frames[i];
		uint64_t function;
		struct image *image =
		        stack_function_at(walk->copy->layout, unwind_frame_site(frame), &function);
		const struct code_range *range =
		        image == walk->object->image ? image_range_at(image, function) : NULL;
		const char *name = range && range->symbol ? range->symbol->name : "";

		frame->is_hidden |= starts_with(name + (*name == '_'), "Py");
	}
}

/* Code that was there before the event was there at the event, unless other code is there now. */
static bool was_there(struct python_reader *reader, const struct record *record, const char *name)
{
	const struct python_code *code =
	        record->unchecked_code ? python_read_code(reader, record->unchecked_code) : NULL;

	return !code || (memcmp(&code->marks, &record->marks, sizeof(code->marks)) == 0 &&
	                 strcmp(code->name, name) == 0);
}

static void finish(void *state, struct runtime_walk *walk)
{
	struct python *python = state;
	bool counts_loops = python->reader.build.minor < 11;
	size_t at = 0, next = counts_loops ? first_busy_loop(python, walk) : 0, offset = 0;
	struct record record;

	python->reader.tid = walk->copy->pid;
	python_reader_expire(&python->reader);
	for (const char *text; (text = next_record(walk->copied, &offset, &record));) {
		if (!record.text_size || !was_there(&python->reader, &record, text)) {
			runtime_mark_cut(walk, at);
			break;
		}
		if (counts_loops) {
			at = next_loop(python, walk, next);
			next = MIN_OF(at + 1, walk->stack->depth);
		} else {
			at = record.loop ? frame_around(walk->stack, at, record.loop)
			                 : next_loop(python, walk, at);
		}
		stack_add_runtime_frame(walk->stack, at,
		                        (struct report_frame){.name = text,
		                                              .file = text + strlen(text) + 1,
		                                              .line = record.line,
		                                              .runtime = RUNTIME_PYTHON});
	}
	if (offset <= sizeof(record)) /* with no Python frame, CPython's own are all there is */
		return;
	if (strstr(basename(walk->object->path), "python"))
		runtime_hide_own_frames(walk, 0);
	else
		hide_by_name(walk);
}

const struct runtime python_runtime = {.is_in = is_in,
                                       .open = open_python,
                                       .close = close_python,
                                       .copy = copy_frames,
                                       .describe_chain = describe_chain,
                                       .copy_from_chain = copy_from_chain,
                                       .step = step,
                                       .finish = finish};
