#include "engine/state/images.h"

#include <string.h>

#include "breakpoints/code/code.h"
#include "symbols/image.h"
#include "tracer/proc/layout_images.h"

/* The vDSO is left alone: its code is the kernel's, and its end holds our stub. */
void images_open_code(struct engine *engine, struct object *object)
{
	if (object->demands.code || !object->image || !strcmp(image_path(object->image), "[vdso]"))
		return;
	struct code *code = map_get(&engine->codes, image_serial(object->image));

	if (!code) {
		code = code_open(object->image);
		map_put(&engine->codes, image_serial(object->image), code);
	}
	object->demands.code = code;
}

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
