/* Java's frames in the stacks of a HotSpot virtual machine. They all lie on the machine's stack, so
 * a thread can be unwound from a plain copy, at any instruction and with no safepoint. */
#include "stacks/runtimes/hotspot/hotspot.h"

#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "stacks/runtimes.h"
#include "stacks/runtimes/hotspot/frames.h"

struct hotspot {
	struct hotspot_vm vm;
	struct hotspot_code_cache cache;
	struct hotspot_heap heap;
	uint64_t rounds; /* each stack is one */

	/* Unless it polls in them, the compiler leaves no record in counted loops. */
	bool knows_loops, polls_in_loops;
};

enum {
	SEARCHED_CLASSES_MAX = 4 /* of those on a stack, for the variable that holds a lock */
};

/* A walk's notes. The depths count the machine's frames up to a method's, that one included. */
enum {
	NOTE_ROUND,
	NOTE_FIRST_JAVA_DEPTH,
	NOTE_LAST_JAVA_DEPTH,
};

static bool is_in(const struct layout_object *object)
{
	return strcmp(image_name(object->image), "libjvm.so") == 0 &&
	       image_export(object->image, "gHotSpotVMStructs");
}

/* Every version since 9 gives the bounds of its code cache, even one whose frames cannot be read.
 */
static bool owns_code(pid_t tid, const struct layout_object *object, const struct loose_code *code,
                      size_t count)
{
	struct hotspot_vm vm;

	hotspot_vm_open(&vm, tid, object, NULL);
	uint64_t start = hotspot_pointer(&vm, vm.statics.code_start);
	uint64_t end = hotspot_pointer(&vm, vm.statics.code_end);

	for (size_t i = 0; i < count; i++)
		if (code[i].start < start || code[i].end > end)
			return false;
	return true;
}

static void *open_hotspot(pid_t pid, const struct layout_object *object, struct error *err)
{
	struct hotspot *hotspot = mem_zalloc(sizeof(*hotspot));

	hotspot->heap.vm = &hotspot->vm;
	if (hotspot_vm_open(&hotspot->vm, pid, object, err))
		return hotspot;
	free(hotspot);
	return NULL;
}

static void close_hotspot(void *state)
{
	struct hotspot *hotspot = state;

	hotspot_code_cache_free(&hotspot->cache);
	hotspot_heap_free(&hotspot->heap);
	free(hotspot);
}

bool hotspot_may_return_to(const struct hotspot_step *step, uint64_t pc)
{
	enum hotspot_code_kind callee = step->code->kind;

	if (pc == step->cache->call_stub_return)
		return true;
	/* The virtual machine's own code calls stubs, but methods only through the call stub. */
	if (!hotspot_code_cache_holds(step->cache, step->vm, pc)) {
		const struct layout_object *object = layout_find(step->copy->layout, pc);

		return callee == HOTSPOT_STUB && object && object->image &&
		       image_is_code(object->image, pc - object->bias);
	}
	const struct hotspot_code *caller = hotspot_code_at(step->cache, step->vm, pc, step->round);

	if (!caller || caller->kind == HOTSPOT_INTERPRETER)
		return caller;
	const struct hotspot_place *place = hotspot_code_place(caller, pc);

	if ((place && place->pc == pc) || pc == caller->deopt_handlers[0] ||
	    pc == caller->deopt_handlers[1])
		return true;
	/* The compiler records every call of a method. */
	if (callee == HOTSPOT_STUB || (caller->kind == HOTSPOT_COMPILED && !caller->places.count))
		return hotspot_follows_call(step->vm, pc);
	return false;
}

static uint32_t offset_in(const struct unwind_frame *frame, uint64_t slot)
{
	return slot ? (uint32_t)(slot - frame->sp) + 1 : 0;
}

static bool add_interpreted(const struct hotspot_step *step, struct runtime_walk *walk)
{
	const struct hotspot_method *method =
	        hotspot_method_at(&step->cache->methods, step->vm, step->method, step->round);

	if (!method)
		return false;
	struct unwind_frame *frame = &walk->stack->frames[walk->stack->depth - 1];
	int64_t saved = step->code_slot ? hotspot_method_bytecode(method, step->saved_code) : 0;
	int64_t bytecode = hotspot_method_bytecode(method, step->bytecode);

	if (bytecode == HOTSPOT_NO_BYTECODE)
		bytecode = saved;
	/* That word tells both the method and the line. */
	if (step->code_slot && saved != HOTSPOT_NO_BYTECODE)
		frame->key_offset = offset_in(frame, step->code_slot);
	runtime_add_frame(walk, hotspot_method_frame(method, bytecode));
	return true;
}

/* A call has a place of its own, unless it is to code that can never reach a safepoint. */
static const struct hotspot_place *own_place(const struct hotspot_code *code, uint64_t pc)
{
	const struct hotspot_place *place = hotspot_code_place(code, pc);

	return place && place->pc == pc ? place : NULL;
}

static const struct hotspot_place *place_of(const struct hotspot_step *step)
{
	const struct hotspot_place *place =
	        step->is_return ? own_place(step->code, step->pc) : NULL;

	if (place || step->pc < step->code->prologue_end || !step->code->places.count)
		return place;
	return hotspot_code_place_ahead(step->vm, step->code, step->pc);
}

/* The option is settled only once the virtual machine has started, as it has if there is code. */
static bool is_in_unrecorded_loop(struct hotspot *hotspot, const struct hotspot_step *step)
{
	if (step->is_return || step->pc < step->code->prologue_end)
		return false;
	if (!hotspot->knows_loops)
		hotspot->polls_in_loops = hotspot_flag_is_on(step->vm, "UseCountedLoopSafepoints");
	hotspot->knows_loops = true;
	return !hotspot->polls_in_loops &&
	       hotspot_code_is_in_bare_loop(step->vm, step->code, step->pc) &&
	       hotspot_method_may_call(step->vm, step->code->method);
}

static void add_unrecorded_loop(const char *method, struct runtime_walk *walk)
{
	char *name = mem_printf("[unrecorded loop near %s]", method);

	runtime_add_frame(walk, (struct report_frame){.name = name});
	free(name);
}

static bool add_compiled(struct hotspot *hotspot, const struct hotspot_step *step,
                         struct runtime_walk *walk)
{
	struct report_frame frames[HOTSPOT_INLINING_MAX];
	size_t count =
	        hotspot_code_frames(step->cache, step->vm, step->code, place_of(step), frames);

	if (count && is_in_unrecorded_loop(hotspot, step))
		add_unrecorded_loop(frames[0].name, walk);
	for (size_t i = 0; i < count; i++)
		runtime_add_frame(walk, frames[i]);
	return count;
}

static void add_stub(const struct hotspot_code *code, struct runtime_walk *walk)
{
	char name[sizeof(code->name) + sizeof("[]")];

	snprintf(name, sizeof(name), "[%s]", code->name);
	runtime_add_frame(walk, (struct report_frame){.name = name});
}

/* False if the frame's method cannot be read. */
static bool add_frames(struct hotspot *hotspot, const struct hotspot_step *step,
                       struct runtime_walk *walk)
{
	size_t depth = walk->stack->depth;
	enum hotspot_code_kind kind = step->code->kind;

	if (!step->has_method) {
		if (kind >= HOTSPOT_ADAPTER && step->pc != step->cache->call_stub_return)
			add_stub(step->code, walk);
		return true;
	}
	if (!walk->notes[NOTE_FIRST_JAVA_DEPTH])
		walk->notes[NOTE_FIRST_JAVA_DEPTH] = depth;
	walk->notes[NOTE_LAST_JAVA_DEPTH] = depth;
	return kind == HOTSPOT_INTERPRETER ? add_interpreted(step, walk)
	                                   : add_compiled(hotspot, step, walk);
}

static enum runtime_step take_step(void *state, struct runtime_walk *walk)
{
	struct hotspot *hotspot = state;
	uint64_t pc = walk->registers.value[REGISTER_PC];
	size_t depth = walk->stack->depth;

	hotspot->vm.tid = walk->copy->tid;
	if (!hotspot_code_cache_holds(&hotspot->cache, &hotspot->vm, pc))
		return RUNTIME_NOT_MINE;
	hotspot_code_cache_trim(&hotspot->cache);
	if (!walk->notes[NOTE_ROUND])
		walk->notes[NOTE_ROUND] = ++hotspot->rounds;
	struct hotspot_step step = {
	        .vm = &hotspot->vm,
	        .cache = &hotspot->cache,
	        .copy = walk->copy,
	        .round = walk->notes[NOTE_ROUND],
	        .registers = walk->registers,
	        .is_return = walk->is_return,
	        .is_calling_java = depth > 1 && walk->notes[NOTE_LAST_JAVA_DEPTH] == depth - 1,
	        .pc = pc};

	step.code = hotspot_code_at(step.cache, step.vm, pc, step.round);
	enum runtime_step result = step.code ? hotspot_step_out(&step) : RUNTIME_CUT;

	if (result == RUNTIME_NOT_MINE)
		return result;
	struct unwind_frame *frame = &walk->stack->frames[depth - 1];

	frame->is_hidden = frame->is_settled = true;
	frame->key_offset = offset_in(frame, step.pc_slot ?: step.method_slot);
	frame->return_offset = offset_in(frame, step.return_slot);
	if (!step.code || !add_frames(hotspot, &step, walk))
		return RUNTIME_CUT;
	walk->registers = step.registers;
	walk->is_return = true;
	return result;
}

/* What the virtual machine does for the innermost method is shown, but not how it called methods.
 */
static void finish(void *state, struct runtime_walk *walk)
{
	(void)state;
	if (!walk->notes[NOTE_FIRST_JAVA_DEPTH])
		return;
	runtime_hide_own_frames(walk, walk->notes[NOTE_FIRST_JAVA_DEPTH]);
	if (walk->stack->end == UNWIND_CUT_SHORT)
		runtime_mark_cut(walk, walk->stack->depth);
}

const struct runtime hotspot_runtime = {
        .is_in = is_in,
        .owns_code = owns_code,
        .open = open_hotspot,
        .close = close_hotspot,
        .step = take_step,
        .finish = finish,
};

/* ---- Locks ---- */

struct lock_question {
	pid_t tid, holder;
	const struct stack *stack;
	struct hotspot_lock *lock;
	bool is_found;
};

/* The constant pools of the innermost methods, other than those of the JDK. */
static address_vec pools_on(const struct hotspot *hotspot, const struct stack *stack)
{
	address_vec pools = {0};

	vec_foreach (each, &stack->runtime_frames) {
		const char *name = each->frame.name;

		if (pools.count == SEARCHED_CLASSES_MAX || each->frame.runtime != RUNTIME_JAVA ||
		    hotspot_class_is_builtin(name))
			continue;
		uint64_t pool = hotspot_methods_pool(&hotspot->cache.methods, name);

		if (pool && (!pools.count || *vec_last(&pools) != pool))
			vec_push(&pools, pool);
	}
	return pools;
}

static void find_lock(void *state, void *context)
{
	struct hotspot *hotspot = state;
	struct lock_question *question = context;
	struct hotspot_lock *lock = question->lock;

	question->is_found = hotspot_thread_wait(&hotspot->heap, question->tid, &lock->wait);
	if (!question->is_found)
		return;
	address_vec pools = question->stack ? pools_on(hotspot, question->stack) : (address_vec){0};

	lock->class = hotspot_object_class(&hotspot->heap, lock->wait.object);
	lock->variable = hotspot_object_variable(&hotspot->heap, lock->wait.object, &pools);
	lock->collections = hotspot_collection_counter(&hotspot->heap);
	lock->monitor_object = hotspot->vm.monitor.object;
	lock->reference_size = hotspot_reference_size(&hotspot->heap);
	vec_free(&pools);
}

bool hotspot_find_lock(pid_t pid, pid_t tid, const struct stack *stack, struct hotspot_lock *out)
{
	struct lock_question question = {.tid = tid, .stack = stack, .lock = out};

	*out = (struct hotspot_lock){0};
	runtimes_visit(pid, &hotspot_runtime, find_lock, &question);
	return question.is_found;
}

void hotspot_lock_free(struct hotspot_lock *lock)
{
	free(lock->class);
	free(lock->variable);
}

static void find_holder(void *state, void *context)
{
	struct hotspot *hotspot = state;
	struct lock_question *question = context;
	struct hotspot_wait wait;

	if (hotspot_thread_wait(&hotspot->heap, question->tid, &wait))
		question->holder = hotspot_wait_owner(&hotspot->heap, &wait);
}

pid_t hotspot_find_holder(pid_t pid, pid_t tid)
{
	struct lock_question question = {.tid = tid};

	runtimes_visit(pid, &hotspot_runtime, find_holder, &question);
	return question.holder == tid ? 0 : question.holder;
}

static void place_release(void *state, void *context)
{
	struct hotspot *hotspot = state;
	struct stack *stack = context;
	struct report_frame frames[HOTSPOT_INLINING_MAX];
	size_t first = 0, count = stack->runtime_frames.count;

	while (first < count && stack->runtime_frames.items[first].frame.runtime != RUNTIME_JAVA)
		first++;
	if (first == count)
		return;
	size_t at = stack->runtime_frames.items[first].at, end = first;
	uint64_t pc = stack->frames[at].pc;
	struct hotspot_code *code =
	        hotspot_code_at(&hotspot->cache, &hotspot->vm, pc, ++hotspot->rounds);

	if (!code || !code->places.count || own_place(code, pc) || stack->frames[at].key_offset)
		return;
	struct runtime_frame *items = stack->runtime_frames.items;

	for (; end < count && items[end].at == at; end++)
		report_frame_free(&items[end].frame);
	memmove(items + first, items + end, (count - end) * sizeof(*items));
	stack->runtime_frames.count -= end - first;
	count = hotspot_code_monitor_frames(&hotspot->cache, &hotspot->vm, code, frames);
	for (size_t i = 0; i < count; i++)
		stack_add_runtime_frame(stack, at, frames[i]);
}

void hotspot_place_release(struct stack *stack)
{
	runtimes_visit(stack->pid, &hotspot_runtime, place_release, stack);
}
