#include "engine/loaded.h"

#include "base/map.h"
#include "symbols/lookup/pattern.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/status.h"

struct loaded loaded_read(struct engine *engine)
{
	struct loaded loaded = {0};

	engine_processes(engine, &loaded.processes);
	vec_foreach (process, &loaded.processes) {
		size_t count;
		const struct layout_object *objects = layout_objects(process->layout, &count);

		for (size_t i = 0; i < count; i++)
			if (objects[i].image)
				vec_push(&loaded.objects, &objects[i]);
	}
	return loaded;
}

void loaded_free(struct loaded *loaded)
{
	vec_foreach (process, &loaded->processes)
		layout_release(process->layout);
	vec_free(&loaded->processes);
	vec_free(&loaded->objects);
}

struct layout *loaded_find_layout(void *context, pid_t pid)
{
	struct loaded *loaded = context;
	struct status status;

	vec_foreach (process, &loaded->processes)
		if (process->pid == pid)
			return process->layout;
	pid_t tid = status_live_thread(pid);
	struct layout *layout = status_read_living(tid, &status) ? layout_read(tid, NULL) : NULL;

	if (layout)
		vec_push(&loaded->processes, (struct engine_process){pid, .layout = layout});
	return layout;
}

bool loaded_explain_miss(struct engine *engine, const struct pattern *pattern, struct error *err)
{
	struct loaded loaded = loaded_read(engine);
	VEC(struct image *) images = {0};
	struct map seen = {0};

	vec_foreach (object, &loaded.objects) {
		struct image *img = (*object)->image;

		if (!map_get(&seen, (uintptr_t)img))
			vec_push(&images, img);
		map_put(&seen, (uintptr_t)img, img);
	}
	pattern_explain_miss(pattern, images.items, images.count, err);
	map_free(&seen);
	vec_free(&images);
	loaded_free(&loaded);
	return false;
}
