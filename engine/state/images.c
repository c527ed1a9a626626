#include "engine/state/images.h"

#include <string.h>

#include "breakpoints/code/code.h"
#include "symbols/image.h"
#include "tracer/proc/layout_images.h"

static void open_any_code(struct engine *engine, struct object *object)
{
	if (object->demands.code || !object->image)
		return;
	struct code *code = map_get(&engine->codes, image_serial(object->image));

	if (!code) {
		code = code_open(object->image);
		map_put(&engine->codes, image_serial(object->image), code);
	}
	object->demands.code = code;
}

/* The vDSO's functions are left alone, since its code is the kernel's. */
bool images_open_code(struct engine *engine, struct object *object)
{
	if (!object->image || !strcmp(image_path(object->image), "[vdso]"))
		return false;
	open_any_code(engine, object);
	return true;
}

struct file_clues *images_clues(struct engine *engine, struct image *img)
{
	struct file_clues *clues = map_obtain(&engine->clues, image_serial(img), sizeof(*clues));

	if (!clues->image)
		clues->image = image_retain(img);
	return clues;
}

const struct call_sites *images_call_sites(struct engine *engine, struct object *object)
{
	struct file_clues *clues = images_clues(engine, object->image);

	open_any_code(engine, object);
	if (!clues->has_call_sites)
		call_sites_find(object->demands.code, &clues->call_sites);
	clues->has_call_sites = true;
	return &clues->call_sites;
}

static void forget(struct engine *engine, uint64_t serial)
{
	struct file_clues *clues = map_remove(&engine->clues, serial);

	code_close(map_remove(&engine->codes, serial));
	if (!clues)
		return;
	vec_free(&clues->filter_sites);
	call_sites_free(&clues->call_sites);
	vec_free(&clues->shadow_sites);
	image_close(clues->image);
	free(clues);
}

static void forget_files(struct engine *engine, bool all)
{
	address_vec serials = {0};

	map_foreach (entry, &engine->codes)
		if (all || image_is_retired(code_image(entry->value)))
			vec_push(&serials, entry->key);
	map_foreach (entry, &engine->clues)
		if (all || image_is_retired(((struct file_clues *)entry->value)->image))
			vec_push(&serials, entry->key);
	vec_foreach (serial, &serials)
		forget(engine, *serial);
	vec_free(&serials);
}

void images_tidy(struct engine *engine)
{
	layout_images_trim();
	forget_files(engine, false);
}

void images_free(struct engine *engine)
{
	forget_files(engine, true);
	map_free(&engine->codes);
	map_free(&engine->clues);
}
