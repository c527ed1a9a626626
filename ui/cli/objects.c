#include "ui/cli/objects.h"

#include <errno.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/error.h"
#include "symbols/image.h"
#include "tracer/proc/command_files.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/permission.h"
#include "tracer/proc/status.h"
#include "ui/client/launch.h"

static void add_once(image_vec *images, struct image *img)
{
	vec_foreach (known, images)
		if (*known == img)
			return;
	vec_push(images, image_retain(img));
}

struct layout *objects_read_layout(pid_t pid, struct error *err)
{
	if (!permission_check(pid, err))
		return NULL;
	struct layout *layout = layout_read(status_live_thread(pid), err);

	if (!layout && err && err->code == EACCES)
		permission_explain(pid, EPERM, err);
	return layout;
}

bool objects_add_process(image_vec *images, pid_t pid, struct buffer *problems, struct error *err)
{
	struct layout *layout = objects_read_layout(pid, err);
	size_t count;

	if (!layout)
		return false;
	const struct layout_object *objects = layout_objects(layout, &count);

	for (size_t i = 0; i < count; i++) {
		if (objects[i].image)
			add_once(images, objects[i].image);
		else if (problems)
			buffer_printf(problems, "%s%s", problems->size ? "\n" : "",
			              objects[i].problem);
	}
	layout_release(layout);
	return true;
}

bool objects_add_file(image_vec *images, const char *path, struct error *err)
{
	char *program = access(path, F_OK) == 0 ? NULL : command_find_program(path);
	struct image *img = image_open(program ? program : path, err);

	free(program);
	if (img)
		vec_push(images, img);
	return img;
}

void objects_free(image_vec *images)
{
	vec_foreach (img, images)
		image_close(*img);
	vec_free(images);
}
