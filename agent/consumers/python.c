/* Times Python functions: see stats/python_probe.h. A call has a frame like any other, but its
 * function is in the frame and not in the site. */
#include "agent/consumers/python_generators.h"

enum {
	REFERENCE_TAGS = 3,
	FILE_BYTES_MAX = 4096,
	OWNED_BY_THREAD = 0,
};

/* What a call of the loop is, for the function that it runs. */
enum python_call_kind {
	CALL_PLAIN,
	CALL_MAKES_GENERATOR,
	CALL_MAKES_COROUTINE,
	CALL_RESUMES,
};

#define UNANSWERED UINT32_MAX

/* The loop is about to read all that is read here, so no address needs a check. */
#define FIELD(type, addr, offset) (*(type *)((addr) + (offset)))

/* ---- Which function is called ---- */

static uint64_t mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 32;
}

static uint64_t code_of(const struct python_probe *probe, uint64_t frame)
{
	return FIELD(uint64_t, frame, probe->frame_code) & ~(uint64_t)REFERENCE_TAGS;
}

/* 0 unless the daemon wants to know. */
static uint64_t calling_code(const struct python_probe *probe, uint64_t thread)
{
	if (likely(!python_tables_of(probe)->learns_callers))
		return 0;
	uint64_t frame = FIELD(uint64_t, thread, probe->thread_frame);

	if (probe->minor == 11 || probe->minor == 12)
		frame = FIELD(uint64_t, frame, probe->cframe_frame);
	return frame ? code_of(probe, frame) : 0;
}

/* Code that is made and freed in a loop can get all the same addresses for another name, so the
 * hash also has the length and the last letters of the name. */
static uint64_t hash_of_code(const struct python_place *in, uint64_t code, uint64_t caller)
{
	const struct python_probe *probe = in->probe;
	uint64_t name = FIELD(uint64_t, code, probe->code_name);
	uint64_t length = FIELD(uint64_t, name, probe->string_length);
	uint64_t last = agent_peek(name + probe->string_data + length - sizeof(uint64_t));
	uint64_t where = (uint64_t)FIELD(uint32_t, code, probe->code_first_line) << 32 | in->pid;

	return mix(mix(code + (length << 48), last) ^
	                   mix(FIELD(uint64_t, code, probe->code_file) +
	                               ((uint64_t)python_tables_of(probe)->epoch << 44),
	                       where),
	           mix(name, caller << 16));
}

static uint64_t hash_of_file(const struct python_probe *probe, uint64_t code)
{
	uint64_t file = FIELD(uint64_t, code, probe->code_file);
	uint64_t length = FIELD(uint64_t, file, probe->string_length);
	uint64_t hash = mix(python_tables_of(probe)->epoch, length << 32);

	for (uint64_t left = MIN_OF(length, (uint64_t)FILE_BYTES_MAX); left >= sizeof(hash);
	     left -= sizeof(hash))
		hash = mix(hash, agent_peek(file + probe->string_data + left - sizeof(hash)));
	return mix(hash, agent_peek(file + probe->string_data) << 8);
}

static uint64_t *answers_for(const struct python_probe *probe, uint64_t hash)
{
	return python_tables_of(probe)->answers[hash % PYTHON_ANSWER_SETS];
}

static uint32_t recall(const struct python_probe *probe, uint64_t hash)
{
	const uint64_t *set = answers_for(probe, hash);

	for (unsigned way = 0; way < PYTHON_WAYS; way++) {
		uint64_t answer = __atomic_load_n(&set[way], __ATOMIC_RELAXED);

		if (likely((answer ^ hash) < FUNCTION_LIMIT))
			return answer % FUNCTION_LIMIT;
	}
	return UNANSWERED;
}

/* The newest answer comes first, and the oldest goes. */
static void remember(const struct python_probe *probe, uint64_t hash, uint32_t function)
{
	uint64_t *set = answers_for(probe, hash);
	uint64_t answer = ALIGN_DOWN(hash, FUNCTION_LIMIT) | function;

	for (unsigned way = 0; way < PYTHON_WAYS; way++)
		answer = __atomic_exchange_n(&set[way], answer, __ATOMIC_RELAXED);
}

/* Most files have no function that is wanted, and one question settles each of those. */
static uint32_t ask_function(const struct python_probe *probe, const struct hit *hit, uint64_t code,
                             uint64_t caller)
{
	uint64_t file_hash = hash_of_file(probe, code);

	if (!caller && recall(probe, file_hash) != UNANSWERED)
		return 0;
	uint64_t answer = ask_timing(hit, probe->lane, ASK_PYTHON_FUNCTION,
	                             (uint64_t[4]){probe->number, code, caller});

	if (answer & PYTHON_FILE_UNWANTED)
		remember(probe, file_hash, 0);
	return answer % FUNCTION_LIMIT;
}

/* ---- Sending every call through the loop ---- */

static uint64_t *eval_frame_of(const struct python_probe *probe, uint64_t thread)
{
	return &FIELD(uint64_t, FIELD(uint64_t, thread, probe->thread_interpreter),
	              probe->eval_frame);
}

static bool swap(uint64_t *word, uint64_t from, uint64_t to)
{
	return __atomic_compare_exchange_n(word, &from, to, false, __ATOMIC_SEQ_CST,
	                                   __ATOMIC_RELAXED);
}

/* Such calls take room on the C stack, and count towards CPython's limit for C's recursion. They
 * may use half of what the thread had left of each. */
static void learn_room(struct slot *slot, const struct python_probe *probe, const struct hit *hit,
                       uint64_t thread)
{
	slot->python.stack_floor = ask_timing(hit, probe->lane, ASK_STACK_FLOOR,
	                                      (uint64_t[4]){registers_sp(hit->regs)})
	                                   ?: UINT64_MAX;
	slot->python.recursion_floor = FIELD(int32_t, thread, probe->thread_recursion) / 2;
}

static bool is_too_deep(const struct slot *slot, const struct python_place *in, uint64_t thread)
{
	return in->at->key < slot->python.stack_floor ||
	       (in->probe->thread_recursion &&
	        FIELD(int32_t, thread, in->probe->thread_recursion) < slot->python.recursion_floor);
}

/* How many calls are in flight that have cleared an interpreter's word, or NULL. The count is in a
 * frame that is never live, and a forked child has one of its own. */
static uint64_t *clearings_of(const uint64_t *word)
{
	struct frame *own = frame_claim(
	        chain_key((uintptr_t)word, (unsigned)agent_config.generation % CHAIN_LIMIT + 1));

	return own ? &own->outer_ns : NULL;
}

/* Sets the word unless someone else owns it. But a call that is too deep clears it until that call
 * returns, so that deeper ones stay inside the loop. Returns the word if this call has cleared it.
 */
static uint64_t *steer(const struct slot *slot, const struct python_place *in, uint64_t thread)
{
	uint64_t *word = eval_frame_of(in->probe, thread), loop = in->at->site->address;
	bool is_deep = is_too_deep(slot, in, thread);

	if (likely(*word != (is_deep ? loop : 0)))
		return NULL;
	uint64_t *clearings = clearings_of(word);

	if (!is_deep) {
		if (clearings && !__atomic_load_n(clearings, __ATOMIC_SEQ_CST))
			swap(word, 0, loop);
		return NULL;
	}
	if (clearings)
		__atomic_fetch_add(clearings, 1, __ATOMIC_SEQ_CST);
	swap(word, loop, 0);
	arena_count_loss(place_arena(in->at), LOSS_PYTHON_DEPTH);
	return word;
}

static void end_clearing(uint64_t *word, uint64_t loop)
{
	uint64_t *clearings = clearings_of(word);

	if (clearings && !__atomic_sub_fetch(clearings, 1, __ATOMIC_SEQ_CST))
		swap(word, 0, loop);
}

void python_let_go(uint64_t thread, const struct site *site)
{
	if (python_probe_of(site)->eval_frame)
		swap(eval_frame_of(python_probe_of(site), thread), site->address, 0);
}

/* ---- Entries and returns ---- */

static uint64_t threshold_of(uint32_t function)
{
	const struct slow_call_rule *rule = slow_call_rule_of(function);

	return rule ? rule->threshold_ns : 0;
}

/* Fills in what a call of a generator or a coroutine is. Returns whether it counts as a call. */
static bool classify(const struct python_place *in, uint64_t frame, uint32_t flags,
                     struct python_call *call)
{
	const struct python_probe *probe = in->probe;
	bool is_coroutine = flags & PYTHON_COROUTINE;

	if (probe->minor >= 11 && FIELD(uint8_t, frame, probe->frame_owner) == OWNED_BY_THREAD) {
		call->kind = is_coroutine ? CALL_MAKES_COROUTINE : CALL_MAKES_GENERATOR;
		return true;
	}
	/* Before 3.11, it is made outside the loop, and is first seen when it starts. */
	bool starts = probe->minor < 11 && FIELD(int32_t, frame, probe->frame_instruction) < 0;

	call->kind = CALL_RESUMES;
	call->generator = frame;
	if (starts)
		python_generator_begin(in, frame, call->function, is_coroutine);
	else if (!python_generator_is_known(in, frame, call->function))
		call->function = 0;
	return starts;
}

static void open_python_call(struct place *at, const struct saved *saved, const struct kept *kept,
                             const struct python_call *call, bool counts)
{
	struct frame *frame = open_call(at, site_offset(at->site));
	struct arena_figures *figures = call->function ? figures_of(at, call->function) : NULL;

	if (figures && counts)
		figures->calls++;
	if (unlikely(!frame))
		return;
	frame->python = *call;
	frame->outer_ns = figures ? *outer_total(at, figures, call->function) : 0;
	if (figures && call->kind == CALL_PLAIN && !call->cleared && !at->site->consumer_count &&
	    call->function < FUNCTION_LIMIT &&
	    (!threshold_of(call->function) || any_call_may_be_slow(call->function)))
		frame->figures = (uint32_t)((char *)figures - (char *)place_arena(at)->header);
	if (unlikely(at->site->flags & SITE_ARGUMENTS))
		entry_copies_save(at, frame, saved, kept);
	start_call(at, frame, call->function);
}

APART bool python_enter(struct slot *slot, struct place *at, const struct saved *saved,
                        const struct kept *kept, const struct hit *hit)
{
	const struct python_place in = {at, python_probe_of(at->site), slot->pid};

	if (unlikely(python_tables_of(in.probe)->has_greenlets) && !hit)
		return false;
	uint64_t thread = saved_argument(saved, 0), frame = saved_argument(saved, 1);
	uint64_t code = code_of(in.probe, frame), caller = calling_code(in.probe, thread);
	uint64_t hash = hash_of_code(&in, code, caller);
	struct python_call call = {.function = recall(in.probe, hash)};
	bool lacks_room = in.probe->eval_frame && !slot->python.stack_floor, counts = true;

	if (unlikely(call.function == UNANSWERED || lacks_room)) {
		if (!hit)
			return false;
		if (lacks_room)
			learn_room(slot, in.probe, hit, thread);
		call.function = ask_function(in.probe, hit, code, caller);
		remember(in.probe, hash, call.function);
	}
	uint32_t flags = FIELD(uint32_t, code, in.probe->code_flags);

	if (call.function)
		call.function += in.probe->lane;
	if (in.probe->eval_frame)
		call.cleared = steer(slot, &in, thread);
	if (call.function && unlikely(flags & PYTHON_RESUMABLE))
		counts = classify(&in, frame, flags, &call);
	at->ledger->overhead_ticks += place_costs(at)->idle_ticks;
	if (call.function || call.cleared || at->site->consumer_count)
		open_python_call(at, saved, kept, &call, counts);
	return true;
}

static void ask_about_slow_call(const struct hit *hit, uint32_t function, uint64_t ns,
                                uint64_t started_ticks)
{
	hit->thread->slow_call.started_ticks = started_ticks;
	hit->thread->slow_call.ended_ticks = hit->ticks;
	hit->thread->slow_call.copies = 0;
	ask_timing(hit, function, ASK_SLOW_CALL, (uint64_t[4]){function % FUNCTION_LIMIT, ns});
}

bool python_leave(const struct place *at, const struct frame *frame, uint64_t now,
                  const struct hit *hit)
{
	const struct site *entry = site_at(frame->site);
	const struct python_call *call = &frame->python;
	uint64_t ns = call_duration_ns(at, frame, now), started_ticks = frame->started_ticks;
	uint64_t threshold_ns = threshold_of(call->function) ?: UINT64_MAX;

	if (!hit && (call->kind != CALL_PLAIN || call->cleared || ns >= threshold_ns ||
	             entry->consumer_count || log_for_call(call->function, ns)))
		return false;
	if (call->cleared)
		end_clearing(call->cleared, entry->address);
	if (!call->function)
		return true;
	if (call->kind == CALL_PLAIN) {
		count_return(at, frame, call->function, ns);
	} else {
		const struct python_place in = {at, python_probe_of(entry), hit->pid};
		uint64_t made = registers_result(hit->regs);

		if (call->kind == CALL_RESUMES)
			ns = python_generator_ran(&in, frame, now, &started_ticks);
		else if (made)
			python_generator_begin(&in, made + in.probe->generator_frame,
			                       call->function, call->kind == CALL_MAKES_COROUTINE);
		ns = call->kind == CALL_RESUMES ? ns : 0;
	}
	if (hit)
		log_call(hit, (struct slow_log_entry){.started_ticks = started_ticks,
		                                      .duration_ns = ns,
		                                      .function = call->function,
		                                      .place = started_ticks == frame->started_ticks
		                                                       ? SLOW_CALL_ON_THREAD
		                                                       : SLOW_CALL_WANDERED});
	if (hit && ns >= threshold_ns)
		ask_about_slow_call(hit, call->function, ns, started_ticks);
	return true;
}
