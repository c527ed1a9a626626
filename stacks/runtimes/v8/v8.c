/* V8 keeps all its frames on the machine's stack, linked by frame pointers. So a sample needs
 * nothing more than its stack bytes, and the heap is read later.
 *
 * By then the collector has often moved a frame's closure, which is young. So a closure serves only
 * as a hint. Compiled code is known by its address, and an interpreted frame by its bytecode. Both
 * are old, and each is believed only if its function points back to it, or it to its function. */
#include "stacks/runtimes/v8/v8.h"

#include "base/clock.h"
#include "base/macros.h"
#include "base/mem.h"
#include "stacks/runtimes/v8/code.h"
#include "stacks/runtimes/v8/machine.h"
#include "stacks/runtimes/v8/regions.h"
#include "tracer/proc/maps.h"

enum {
	CACHE_BYTES_MAX = 64 << 20,
	STACK_BUDGET = 128 << 20,
	CLOSURE_TYPES = 17,    /* the kinds of constructor follow the plain function */
	PUSHED_WORDS_MAX = 64, /* by a builtin that has no frame; one saves every register */
};

/* What the walk's notes hold. */
enum {
	NOTE_SPENT,     /* of the budget */
	NOTE_OUTERMOST, /* the depth at the latest JavaScript frame, or 0 */
	NOTE_MISSING,   /* likewise, at one that could not be read */
};

struct v8 {
	bool is_known;
	struct v8_version version;
	struct v8_regions regions;
	struct v8_functions functions;
	struct v8_codes codes;
};

/* One frame that is being stepped out of. */
struct step {
	struct v8 *v8;
	struct runtime_walk *walk;
	struct v8_heap heap;
	uint64_t pc, sp, fp;
	bool is_return;
};

static bool is_in(const struct layout_object *object)
{
	return v8_is_in(object->image);
}

/* V8 keeps all its memory from forked children, to make forks quick. Code that it has freed since
 * the caller looked is no longer listed. */
static bool owns_code(pid_t tid, const struct layout_object *object, const struct loose_code *code,
                      size_t count)
{
	struct maps maps = {0};
	bool owns_all = maps_read_with_advice(tid, &maps) && maps.list.count;

	(void)object;
	vec_foreach (mapping, &maps.list)
		for (size_t i = 0; mapping->executable && !mapping->is_unforked && i < count; i++)
			owns_all &= mapping->end <= code[i].start || mapping->start >= code[i].end;
	maps_free(&maps);
	return owns_all;
}

/* Even in an unknown version, the native frames are found only by stepping over V8's. */
static void *open_v8(pid_t pid, const struct layout_object *object, struct error *err)
{
	struct v8 *v8 = mem_zalloc(sizeof(*v8));

	(void)pid;
	v8->is_known = v8_version_read(object->image, &v8->version, err);
	return v8;
}

static void close_v8(void *state)
{
	struct v8 *v8 = state;

	v8_codes_free(&v8->codes);
	v8_functions_free(&v8->functions);
	vec_free(&v8->regions.list);
	free(v8);
}

/* ---- Showing frames ---- */

static struct unwind_frame *present_frame(const struct step *step)
{
	return &step->walk->stack->frames[step->walk->stack->depth - 1];
}

/* Also hides the runtime's native frames between this frame and the JavaScript that it called. */
static void show(struct step *step, struct report_frame frame)
{
	struct runtime_walk *walk = step->walk;

	if (walk->notes[NOTE_OUTERMOST])
		runtime_hide_own_frames(walk, walk->notes[NOTE_OUTERMOST]);
	walk->notes[NOTE_OUTERMOST] = walk->stack->depth;
	runtime_add_frame(walk, frame);
}

static void show_missing(struct step *step)
{
	size_t depth = step->walk->stack->depth;

	if (depth == 1 || step->walk->notes[NOTE_MISSING] != depth - 1)
		runtime_mark_cut(step->walk, depth - 1);
	step->walk->notes[NOTE_MISSING] = depth;
	present_frame(step)->is_hidden = true;
}

static void show_compiled(struct step *step, const struct v8_code *code)
{
	uint64_t position = v8_code_position(code, step->pc, step->is_return);

	/* A call is numbered after the one that it is inside. */
	for (int32_t index, limit = (int32_t)code->inlinings.count;
	     (index = v8_position_inlining(position)) >= 0; limit = index) {
		if (index >= limit) {
			show_missing(step);
			position = V8_NO_POSITION;
			break;
		}
		struct report_frame frame =
		        v8_frame(code->inlinings.items[index].function, position);

		frame.inlined = true;
		show(step, frame);
		position = code->inlinings.items[index].called_from;
	}
	show(step, v8_frame(code->function, position));
}

/* ---- What a frame holds ---- */

/* 0 if the frame does not reach that far yet. */
static uint64_t slot(const struct step *step, int offset)
{
	uint64_t addr = step->fp + (uint64_t)offset, word;

	return addr >= step->sp && stack_copy_word(step->walk->copy, addr, &word) ? word : 0;
}

/* A frame that is no JavaScript function's has its type where those have their context. */
static bool has_marker(const struct step *step, int type)
{
	return type && slot(step, V8_FRAME_CONTEXT_OR_MARKER) == 2 * (uint64_t)type;
}

static uint64_t shared_of(struct step *step, uint64_t closure)
{
	return v8_field(&step->heap, closure, (size_t)step->v8->version.closure_shared);
}

static bool is_closure(struct step *step, uint64_t object)
{
	int type = v8_type_of(&step->heap, object) - step->v8->version.closure_type;

	return type >= 0 && type < CLOSURE_TYPES;
}

/* The function of a closure, if it is one of V8's own, such as Array.prototype.map. */
static const struct v8_function *builtin_of(struct step *step, uint64_t closure, uint64_t shared)
{
	struct v8_functions *functions = &step->v8->functions;

	if (!shared) /* the heap has gone */
		return map_get(&functions->builtins, closure);
	const struct v8_function *function = v8_function_of(functions, &step->heap, shared);

	if (!function || function->script || !is_closure(step, closure))
		return NULL;
	functions->bytes +=
	        map_get(&functions->builtins, closure) ? 0 : 4 * sizeof(struct map_entry);
	map_put(&functions->builtins, closure, (void *)function);
	return function;
}

/* The function of the frame's closure, if that seems not to have moved: it has the frame's context
 * still. Otherwise NULL. */
static const struct v8_function *function_of_closure(struct step *step)
{
	uint64_t closure = slot(step, V8_FRAME_CLOSURE), fields[2]; /* the function, the context */

	return v8_read_fields(&step->heap, closure, (size_t)step->v8->version.closure_shared,
	                      fields, sizeof(fields)) &&
	                       fields[1] == slot(step, V8_FRAME_CONTEXT_OR_MARKER) &&
	                       is_closure(step, closure)
	               ? v8_function_of(&step->v8->functions, &step->heap, fields[0])
	               : NULL;
}

/* Tries each thing that may lead to the bytecode's function. */
static const struct v8_bytecode *find_bytecode(struct step *step, uint64_t array, uint64_t shared)
{
	static const int vectors[] = {V8_FRAME_OFFSET, V8_FRAME_VECTOR};
	struct v8_functions *functions = &step->v8->functions;
	struct v8_heap *heap = &step->heap;
	const struct v8_bytecode *found = v8_bytecode_of(functions, heap, array, shared)
	                                          ?: v8_bytecode_seen(functions, heap, array);

	for (size_t i = 0; !found && i < ARRAY_SIZE(vectors); i++)
		found = v8_bytecode_of(functions, heap, array,
		                       v8_field(heap, slot(step, vectors[i]), V8_VECTOR_SHARED));
	return found ?: v8_bytecode_search(functions, heap, array);
}

static struct v8_code *code_at(struct step *step, uint64_t addr)
{
	struct v8 *v8 = step->v8;
	const struct v8_region *region = v8_region_at(&v8->regions, addr);

	return region && region->is_anonymous
	               ? v8_code_at(&v8->codes, &v8->functions, &step->heap, addr, region->start)
	               : NULL;
}

/* ---- Stepping ---- */

static enum runtime_step step_by_frame_pointer(struct step *step)
{
	return v8_step_by_frame_pointer(step->walk) ? RUNTIME_STEPPED : RUNTIME_CUT;
}

/* Many builtins make no frame, so the frame pointer is still their caller's. If that caller is
 * compiled code, its return address is the first one on the stack. */
static bool step_to_compiled_caller(struct step *step)
{
	uint64_t addr = step->sp, word;

	for (size_t i = 0; i < PUSHED_WORDS_MAX && addr < step->fp &&
	                   stack_copy_word(step->walk->copy, addr, &word);
	     i++, addr += sizeof(word)) {
		const struct v8_code *code = code_at(step, word - 1);

		if (code && (code->kind == V8_CODE_OPTIMISED ||
		             (code->kind == V8_CODE_BASELINE &&
		              code->bytecode == slot(step, V8_FRAME_BYTECODE))))
			return v8_step_through(step->walk, addr);
	}
	return false;
}

static bool show_interpreted(struct step *step, uint64_t shared)
{
	uint64_t array = slot(step, V8_FRAME_BYTECODE), offset = slot(step, V8_FRAME_OFFSET);
	const struct v8_bytecode *bytecode = array ? find_bytecode(step, array, shared) : NULL;

	if (!bytecode)
		return false;
	/* It counts from the array's tagged pointer. */
	int64_t at = (int64_t)v8_integer(v8_running_offset(step->walk, array) ?: offset) + 1 -
	             step->v8->version.bytecode_start;

	show(step, v8_frame(bytecode->function,
	                    v8_is_integer(offset) && at >= 0
	                            ? v8_position_at(&bytecode->positions, (uint64_t)at)
	                            : V8_NO_POSITION));
	return true;
}

/* The frame is a JavaScript function's, and the code is the interpreter or another builtin. */
static enum runtime_step step_in_function(struct step *step)
{
	struct runtime_walk *walk = step->walk;
	uint64_t closure = slot(step, V8_FRAME_CLOSURE), shared = shared_of(step, closure);
	uint64_t offset = slot(step, V8_FRAME_OFFSET);
	const struct v8_function *builtin = builtin_of(step, closure, shared);

	if (builtin) {
		show(step, v8_frame(builtin, V8_NO_POSITION));
		return step_by_frame_pointer(step);
	}
	/* This comes first because an optimised frame's unused slots may look like an interpreted
	 * frame's. The interpreter's own frames have no unused slots. */
	if (step_to_compiled_caller(step))
		return RUNTIME_STEPPED;
	if (show_interpreted(step, shared))
		return step_by_frame_pointer(step);
	if (v8_regions_refresh(&step->v8->regions, walk->copy, walk->object, NS_PER_MS) &&
	    step_to_compiled_caller(step))
		return RUNTIME_STEPPED;
	if (offset || step->is_return) /* otherwise the function has not begun */
		show_missing(step);
	return step_by_frame_pointer(step);
}

static enum runtime_step step_in_builtin(struct step *step)
{
	present_frame(step)->is_hidden = true;
	if (v8_is_pointer(slot(step, V8_FRAME_CONTEXT_OR_MARKER)))
		return step_in_function(step);
	if (has_marker(step, step->v8->version.builtin_exit_marker)) {
		uint64_t closure = slot(step, V8_EXIT_FRAME_CLOSURE);
		const struct v8_function *builtin =
		        builtin_of(step, closure, shared_of(step, closure));

		if (builtin)
			show(step, v8_frame(builtin, V8_NO_POSITION));
	}
	return step_by_frame_pointer(step);
}

/* Whether the frame shows that other code has taken the address of its own, since it was copied. */
static bool is_other_code(struct step *step, const struct v8_code *code)
{
	if (code->kind == V8_CODE_BASELINE)
		return code->bytecode != slot(step, V8_FRAME_BYTECODE);
	if (shared_of(step, slot(step, V8_FRAME_CLOSURE)) == code->function->shared)
		return false;
	const struct v8_function *function = function_of_closure(step);

	return function && function != code->function;
}

/* For code that was interrupted before it had made its frame, or after it had left it. */
static bool step_outside_frame(struct step *step, const struct v8_code *code)
{
	uint64_t offset = step->pc - code->start;
	const struct v8_edge *edge = vec_floor(&code->edges, start, offset);

	if (step->is_return)
		return false;
	/* A builtin makes the frame of baseline code, during its prologue. */
	if (code->kind == V8_CODE_BASELINE)
		return code->positions.count && offset < code->positions.items[0].offset &&
		       is_other_code(step, code) && v8_step_through(step->walk, step->sp);
	return edge && offset <= edge->end && v8_step_at_edge(step->walk, edge);
}

static enum runtime_step step_in_compiled(struct step *step, struct v8_code *code)
{
	if (!code->function) {
		const struct v8_bytecode *bytecode = find_bytecode(
		        step, code->bytecode, shared_of(step, slot(step, V8_FRAME_CLOSURE)));

		code->function = bytecode ? bytecode->function : NULL;
	}
	bool has_stepped = step_outside_frame(step, code);

	if (code->function && (has_stepped || !is_other_code(step, code)))
		show_compiled(step, code);
	else
		show_missing(step);
	return has_stepped ? RUNTIME_STEPPED : step_by_frame_pointer(step);
}

/* The code has been freed, or it is a copy of the builtins, or it is none of V8's. */
static enum runtime_step step_in_unknown(struct step *step)
{
	if (!v8_is_pointer(slot(step, V8_FRAME_CONTEXT_OR_MARKER)))
		return RUNTIME_NOT_MINE;
	if (show_interpreted(step, shared_of(step, slot(step, V8_FRAME_CLOSURE))))
		return step_by_frame_pointer(step);
	const struct v8_function *function = function_of_closure(step);

	if (!function)
		return RUNTIME_NOT_MINE;
	show(step, v8_frame(function, V8_NO_POSITION));
	return step_by_frame_pointer(step);
}

static enum runtime_step step_outside_objects(struct step *step, uint64_t site)
{
	struct v8 *v8 = step->v8;
	struct runtime_walk *walk = step->walk;

	v8_regions_refresh(&v8->regions, walk->copy, walk->object,
	                   v8_region_at(&v8->regions, site) ? NS_PER_S : 0);
	const struct v8_region *region = v8_region_at(&v8->regions, site);

	if (region && region->original) { /* there it has a symbol */
		present_frame(step)->pc += region->original - region->start;
		return v8->is_known ? step_in_builtin(step) : RUNTIME_NOT_MINE;
	}
	if (!v8->is_known)
		return RUNTIME_NOT_MINE;
	if (has_marker(step, v8->version.wasm_marker)) {
		show(step, (struct report_frame){.name = "(WebAssembly)", .runtime = RUNTIME_JS});
		return step_by_frame_pointer(step);
	}
	struct v8_code *code = code_at(step, site);

	if (!code)
		return step_in_unknown(step);
	if (code->kind == V8_CODE_STUB)
		return step_in_builtin(step);
	if (code->kind != V8_CODE_REGEXP)
		return step_in_compiled(step, code);
	show(step, (struct report_frame){.name = "(RegExp)", .runtime = RUNTIME_JS});
	return step_by_frame_pointer(step);
}

static enum runtime_step take_step(void *state, struct runtime_walk *walk)
{
	struct v8 *v8 = state;
	struct step step = {
	        .v8 = v8,
	        .walk = walk,
	        .heap = {&v8->version, walk->copy, STACK_BUDGET - walk->notes[NOTE_SPENT]},
	        .pc = walk->registers.value[REGISTER_PC],
	        .sp = walk->registers.value[REGISTER_SP],
	        .fp = v8_frame_pointer(walk),
	        .is_return = walk->is_return};
	uint64_t site = step.pc - walk->is_return, start;
	const struct layout_object *object = layout_find(walk->copy->layout, site);

	/* The builtins are the part of V8's object that has no unwind tables. */
	if (object && (object != walk->object ||
	               image_frame_entry_at(object->image, site - object->bias, &start)))
		return RUNTIME_NOT_MINE;
	if (!step.fp)
		return object ? RUNTIME_CUT : RUNTIME_NOT_MINE;
	if (v8->functions.bytes + v8->codes.bytes > CACHE_BYTES_MAX) {
		v8_codes_free(&v8->codes);
		v8_functions_free(&v8->functions);
	}
	enum runtime_step result = !object        ? step_outside_objects(&step, site)
	                           : v8->is_known ? step_in_builtin(&step)
	                                          : step_by_frame_pointer(&step);

	walk->notes[NOTE_SPENT] = STACK_BUDGET - step.heap.budget;
	return result;
}

const struct runtime v8_runtime = {.is_in = is_in,
                                   .owns_code = owns_code,
                                   .open = open_v8,
                                   .close = close_v8,
                                   .step = take_step};
