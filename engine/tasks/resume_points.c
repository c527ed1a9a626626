/* Where held threads will go on from: their registers, and what signals have saved. */
#include "engine/private.h"
#include "tracer/signal_frames.h"

static void add_place(struct places *places, struct place_origin origin)
{
	vec_push(&places->origins, origin);
	vec_push(&places->resumptions, origin.was);
}

void places_find(struct places *places, struct space *space)
{
	tracee_vec threads = space_threads(space);
	signal_frame_vec frames = {0};

	vec_foreach (each, &threads) {
		struct tracee *tracee = *each;
		size_t before = frames.count;

		if (!tracee->held && !tracee->passed_over_sp)
			continue;
		uint64_t sp = tracee->held ? cpu_sp(tracee_cpu(tracee)) : tracee->passed_over_sp;

		if (tracee->held)
			add_place(places,
			          (struct place_origin){
			                  tracee, 0, 0, {.pc = cpu_pc(&tracee->cpu), .sp = sp}});
		if (tracee->may_be_in_handler)
			signal_frames_find(&space->patch_set.memory, tracee->tid, sp, &frames);
		tracee->may_be_in_handler = frames.count > before;
	}
	contexts_add_frames(space, &frames);
	vec_foreach (frame, &frames)
		add_place(places, (struct place_origin){NULL,
		                                        frame->pc_at,
		                                        frame->sp_at,
		                                        {.pc = frame->pc, .sp = frame->sp}});
	vec_free(&frames);
	vec_free(&threads);
}

void places_store(struct places *places, struct space *space)
{
	for (size_t i = 0; i < places->origins.count; i++) {
		const struct place_origin *origin = &places->origins.items[i];
		const struct resumption *now = &places->resumptions.items[i];

		if (now->pc == origin->was.pc)
			continue;
		if (origin->tracee) {
			cpu_pc(&origin->tracee->cpu) = now->pc;
			cpu_sp(&origin->tracee->cpu) = now->sp;
			origin->tracee->cpu_changed = true;
			tracee_flush(origin->tracee);
		} else {
			/* Its handler may switch away from that stack before the next stop. */
			if (!space->contexts.is_searching)
				vec_push(&space->contexts.known, origin->pc_at);
			memory_write(&space->patch_set.memory, origin->pc_at, &now->pc,
			             sizeof(now->pc));
			memory_write(&space->patch_set.memory, origin->sp_at, &now->sp,
			             sizeof(now->sp));
		}
	}
	vec_free(&places->origins);
	vec_free(&places->resumptions);
}
