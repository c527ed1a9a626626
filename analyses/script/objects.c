/* Finds where a process has loaded the files whose variables a script reads. */
#include <string.h>

#include "analyses/script/session_private.h"
#include "engine/engine.h"
#include "symbols/image.h"
#include "tracer/proc/layout.h"

static bool is_same_file(const struct image *a, const struct image *b)
{
	if (*image_build_id(a) || *image_build_id(b))
		return !strcmp(image_build_id(a), image_build_id(b));
	return !strcmp(image_path(a), image_path(b));
}

bool objects_find_bias(const struct session *session, const struct layout *layout, uint64_t number,
                       uint64_t *bias)
{
	const struct script *script = session->script;
	size_t count = 0;
	const struct layout_object *objects =
	        layout && number < script->object_count ? layout_objects(layout, &count) : NULL;

	*bias = 0;
	for (size_t i = 0; i < count; i++) {
		if (objects[i].image && is_same_file(objects[i].image, script->objects[number])) {
			*bias = objects[i].bias;
			return true;
		}
	}
	return false;
}

void objects_look_at_target(struct session *session)
{
	engine_process_vec processes = {0};

	layout_release(session->target_layout);
	session->target_layout = NULL;
	session->target_pid = 0;
	if (session->engine && session->script->object_count)
		engine_processes(session->engine, &processes);
	vec_foreach (process, &processes) {
		if (process == processes.items) {
			session->target_pid = process->pid;
			session->target_layout = layout_retain(process->layout);
		}
		layout_release(process->layout);
	}
	vec_free(&processes);
}

void objects_forget_biases(struct session *session, pid_t pid)
{
	if (!session->script->object_count)
		return;
	pthread_mutex_lock(&session->lock);
	map_foreach (entry, &session->threads) {
		struct thread *thread = entry->value;

		for (size_t i = 0; thread->pid == pid && i < VM_OBJECT_LIMIT; i++)
			VM_WRITE(thread->state->biases[i], 0);
	}
	pthread_mutex_unlock(&session->lock);
}
