#include "engine/concerns/calls_in_flight.h"

#include "base/abi.h"
#include "tracer/proc/activity.h"
#include "tracer/proc/maps.h"

typedef void frame_visitor(void *context, struct frame *frame, const struct site *entry,
                           uint64_t addr); /* of the frame in the target, or 0 */

static void each_live_frame(const struct space *space, frame_visitor *visit, void *context)
{
	const struct patch_set *patch_set = &space->patch_set;
	const struct agent_config *config = &patch_set->agent_mapping.config;
	size_t pages = (config->frame_mask + 1) / FRAMES_PER_PAGE, words = ALIGN_UP(pages, 64) / 64;

	map_foreach (entry, &space->agentless_frames) {
		struct frame *frame = entry->value;

		if (frame->return_address)
			visit(context, frame,
			      (const void *)(patch_set->agentless_sites.data + frame->site), 0);
	}
	if (!patch_set->agent_mapping.agent)
		return;
	uint64_t *used = mem_array(words, sizeof(*used));

	memory_read(&patch_set->memory, (uintptr_t)config->frame_pages, used,
	            words * sizeof(*used));
	for (size_t page = 0; page < pages; page++) {
		uint64_t addr = (uintptr_t)config->frames + page * MIN_PAGE_BYTES;
		struct frame frames[FRAMES_PER_PAGE];

		if (!(used[page / 64] >> page % 64 & 1) ||
		    !memory_read(&patch_set->memory, addr, frames, sizeof(frames)))
			continue;
		for (size_t i = 0; i < FRAMES_PER_PAGE; i++) {
			/* The site is read from the target, since the worker may be growing our
			 * copy. */
			struct site entry;

			if (frames[i].return_address &&
			    frames[i].generation == (uint16_t)config->generation &&
			    memory_read(&patch_set->memory,
			                patch_set->agent_mapping.agent + frames[i].site, &entry,
			                sizeof(entry)))
				visit(context, &frames[i], &entry, addr + i * sizeof(*frames));
		}
	}
	free(used);
}

struct listing {
	struct process *process;
	engine_call_vec *out;
	uint64_t now_ticks;
	struct maps maps;
	struct map stack_pointers; /* by tid, with the lowest bit set; 1 if it is unknown */
};

static uint64_t stack_pointer(struct listing *listing, struct tracee *tracee)
{
	uint64_t sp = (uintptr_t)map_get(&listing->stack_pointers, (uint64_t)tracee->tid);
	struct activity_wait wait;

	if (sp)
		return sp;
	if (is_stopped(tracee))
		sp = cpu_sp(tracee_cpu(tracee));
	else if (activity_read(tracee->process->pid, tracee->tid, &wait) == THREAD_WAITING)
		sp = wait.sp;
	map_put(&listing->stack_pointers, (uint64_t)tracee->tid, (void *)(sp | 1));
	return sp | 1;
}

/* After an exception or a longjmp, a frame lies below the stack pointer, or its return address has
 * been overwritten. */
static bool is_abandoned(struct listing *listing, struct tracee *tracee, const struct frame *frame,
                         uint64_t at)
{
	uint64_t word;

	if (!memory_read(&patch_set_of(tracee)->memory, at, &word, sizeof(word)) ||
	    word != frame->return_address)
		return true;
	uint64_t sp = stack_pointer(listing, tracee) - 1;

	if (at >= sp)
		return false;
	if (!listing->maps.text)
		maps_read(tracee->tid, &listing->maps, NULL);
	const struct mapping *stack = maps_find(&listing->maps, sp);

	return stack && at >= stack->start;
}

static void list_call(void *context, struct frame *frame, const struct site *entry, uint64_t addr)
{
	struct listing *listing = context;
	struct engine *engine = listing->process->engine;
	struct tracee *tracee = tracee_find(engine, frame->tid);
	bool on_goroutine = frame->key & GOROUTINE_KEY;
	uint64_t at = on_goroutine ? 0 : frame->key & ((UINT64_C(1) << CHAIN_SHIFT) - 1);
	uint32_t function = entry->flags & SITE_PYTHON ? frame->python.function : entry->function;

	(void)addr;
	if (!function || !tracee || tracee->process != listing->process || is_exiting(tracee) ||
	    (!on_goroutine && is_abandoned(listing, tracee, frame, at)))
		return;
	uint64_t age = listing->now_ticks - MIN_OF(frame->started_ticks, listing->now_ticks);

	vec_push(listing->out, (struct engine_call){function, listing->process->pid, frame->tid,
	                                            engine_ticks_to_ns(engine, age), at, false,
	                                            on_goroutine ? frame->goroutine : 0});
}

void calls_in_flight_list(struct process *process, engine_call_vec *out)
{
	struct listing listing = {
	        .process = process, .out = out, .now_ticks = engine_ticks(process->engine)};

	each_live_frame(process->space, list_call, &listing);
	maps_free(&listing.maps);
	map_free(&listing.stack_pointers);
}

void calls_in_flight_keep(struct process *process)
{
	if (!process->muted && !process->ending)
		calls_in_flight_list(process, &process->last_calls);
}

/* The calls are kept only if the process has failed, since they then show where it was. */
void calls_in_flight_on_end(struct process *process, int status)
{
	process->last_calls.count = 0;
	if (status)
		calls_in_flight_list(process, &process->last_calls);
	vec_foreach (call, &process->last_calls)
		call->was_cut_short = true;
}

static void forget_if_unprobed(void *context, struct frame *frame, const struct site *entry,
                               uint64_t addr)
{
	const struct patch_set *patch_set = context;
	const struct object *object = patch_set_object_at(patch_set, entry->address);

	if (object && demands_has_frame(&object->demands, entry->start - object->bias,
	                                entry->address - object->bias))
		return;
	frame->return_address = 0;
	if (addr)
		memory_write(&patch_set->memory, addr + offsetof(struct frame, return_address),
		             &(uint64_t){0}, sizeof(uint64_t));
}

void calls_in_flight_forget_unprobed(struct space *space)
{
	each_live_frame(space, forget_if_unprobed, &space->patch_set);
}
