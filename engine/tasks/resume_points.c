#include "engine/tasks/resume_points.h"

#include "engine/concerns/handlers.h"
#include "engine/concerns/saved_contexts.h"

struct point_origin {
	struct tracee *tracee; /* whose registers they are, or NULL for a signal frame */
	uint64_t pc_at, sp_at; /* in that frame */
	struct resumption was;
};

static void add_point(struct resume_points *points, struct point_origin origin)
{
	vec_push(&points->origins, origin);
	vec_push(&points->resumptions, origin.was);
}

struct resume_points resume_points_find(struct space *space)
{
	struct resume_points points = {0};
	signal_frame_vec frames = {0};

	space_foreach_thread (each, space) {
		struct tracee *tracee = *each;

		if (is_held(tracee) && !is_exiting(tracee)) {
			const struct cpu *cpu = tracee_cpu(tracee);

			add_point(&points,
			          (struct point_origin){
			                  tracee, .was = {.pc = cpu_pc(cpu), .sp = cpu_sp(cpu)}});
			handlers_find_frames(tracee, cpu_sp(cpu), &frames);
		} else if (tracee->run == TRACEE_PASSED_OVER) {
			handlers_find_frames(tracee, tracee->passed_over_sp, &frames);
		}
	}
	saved_contexts_add_frames(space, &frames);
	vec_foreach (frame, &frames) {
		struct resumption was = {.pc = frame->pc, .sp = frame->sp};

		add_point(&points, (struct point_origin){NULL, frame->pc_at, frame->sp_at, was});
	}
	vec_free(&frames);
	return points;
}

void resume_points_store(struct resume_points *points, struct space *space)
{
	const struct memory *memory = &space->patch_set.memory;

	for (size_t i = 0; i < points->origins.count; i++) {
		const struct point_origin *origin = &points->origins.items[i];
		const struct resumption *now = &points->resumptions.items[i];

		if (now->pc == origin->was.pc)
			continue;
		if (origin->tracee) {
			cpu_pc(tracee_change_cpu(origin->tracee)) = now->pc;
			cpu_sp(tracee_change_cpu(origin->tracee)) = now->sp;
			tracee_flush(origin->tracee);
		} else {
			saved_contexts_remember(space, origin->pc_at);
			memory_write(memory, origin->pc_at, &now->pc, sizeof(now->pc));
			memory_write(memory, origin->sp_at, &now->sp, sizeof(now->sp));
		}
	}
	vec_free(&points->origins);
	vec_free(&points->resumptions);
}
