/* The engine's dealings with the files of its targets: letting go of those that no process has
 * loaded any more, and what it does about debug files that are being downloaded. */
#include "breakpoints/code/code.h"
#include "engine/tasks/space_task.h"
#include "symbols/image.h"
#include "tracer/proc/layout_images.h"

void images_tidy(struct engine *engine)
{
	address_vec serials = {0};

	layout_images_trim();
	map_foreach (entry, &engine->codes)
		if (image_is_retired(code_image(entry->value)))
			vec_push(&serials, entry->key);
	vec_foreach (serial, &serials)
		code_close(map_remove(&engine->codes, *serial));
	vec_free(&serials);
}

static bool is_anyone_kept_waiting(struct worker *worker)
{
	pthread_mutex_lock(&worker->lock);
	bool is_urgent = worker->queue && worker->queue->is_urgent;

	pthread_mutex_unlock(&worker->lock);
	return is_urgent;
}

bool images_may_download(void *context, const struct download_wait *wait)
{
	struct planning *planning = context;

	return planning->is_before_trace && !planning->is_cancelled &&
	       !is_anyone_kept_waiting(&planning->space->engine->worker) && download_may_wait(wait);
}

static void choose_again(struct engine *engine, void *img)
{
	vec_foreach (each, &engine->spaces) {
		struct space *space = *each;
		const struct tracee *tracee = space_any_thread(space);

		if (tracee && !tracee->process->muted && !engine->detaching)
			vec_foreach (object, &space->patch_set.objects)
				if ((*object)->image == img)
					space->errands |= ERRAND_CHOOSE;
	}
}

void images_on_late_debug_file(void *engine, struct image *img)
{
	if (image_is_stripped(img))
		engine_warn(engine, 0,
		            "the debug file of %.300s came only after that was loaded, so the "
		            "functions "
		            "that it does not export lack their earlier calls",
		            image_path(img));
	engine_try_job(engine, choose_again, img);
}
