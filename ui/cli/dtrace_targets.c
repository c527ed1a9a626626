#include "ui/cli/dtrace_targets.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "base/error.h"
#include "base/mem.h"
#include "base/strings.h"
#include "symbols/image.h"
#include "tracer/proc/command_files.h"
#include "tracer/proc/layout.h"
#include "ui/cli/objects.h"

static void add_object(struct dtrace_targets *targets, pid_t pid, const char *path,
                       struct image *image, bool is_program)
{
	vec_push(&targets->known.objects, (struct probe_object){.pid = pid,
	                                                        .path = mem_strdup(path),
	                                                        .image = image,
	                                                        .is_program = is_program});
}

static bool add_process(struct dtrace_targets *targets, pid_t pid, struct error *err)
{
	struct layout *layout = objects_read_layout(pid, err);
	size_t count;

	if (!layout)
		return false;
	vec_push(&targets->layouts, layout);
	const struct layout_object *objects = layout_objects(layout, &count);

	for (size_t i = 0; i < count; i++)
		if (objects[i].image)
			add_object(targets, pid, objects[i].path, image_retain(objects[i].image),
			           objects[i].is_program);
	return true;
}

/* Returns its image, borrowed; or NULL. */
static struct image *add_file(struct dtrace_targets *targets, const char *path, bool is_program,
                              struct error *err)
{
	char real[PATH_MAX];

	if (!realpath(path, real)) {
		error_set_errno(err, errno, "cannot open %s", path);
		return NULL;
	}
	vec_foreach (object, &targets->known.objects)
		if (strcmp(object->path, real) == 0)
			return object->image;
	struct image *image = image_open(real, err);

	if (!image)
		return NULL;
	add_object(targets, targets->known.pids.items[0], real, image, is_program);
	vec_last(&targets->known.objects)->is_foreseen = true;
	return image;
}

static void add_command(struct dtrace_targets *targets)
{
	path_vec files = command_files(targets->command);

	vec_foreach (path, &files)
		add_file(targets, *path, path == files.items, NULL);
	vec_free_with_items(&files);
}

bool dtrace_targets_read(struct dtrace_targets *targets, struct error *err)
{
	const struct script_options *options = targets->options;

	for (; targets->pids_read < targets->known.pids.count; targets->pids_read++) {
		if (targets->command)
			add_command(targets);
		else if (!add_process(targets, targets->known.pids.items[targets->pids_read], err))
			return false;
	}
	for (; targets->pids_read && targets->loads_read < options->loads.count;
	     targets->loads_read++)
		if (!add_file(targets, options->loads.items[targets->loads_read], false, err))
			return false;
	return true;
}

static void add_named(struct probe_targets *known, const char *provider)
{
	const char *digits = provider + strlen(provider);

	while (digits > provider && isdigit((unsigned char)digits[-1]))
		digits--;
	long pid = strtol(digits, NULL, 10);
	bool is_pid_provider = digits == provider + 3 && starts_with(provider, "pid");

	/* Once a target is given, only pid1234 names a process, since other providers may have
	 * digits in their own names. */
	if (pid <= 0 || pid > INT_MAX || digits == provider || (known->given && !is_pid_provider))
		return;
	vec_foreach (each, &known->pids)
		if (*each == pid)
			return;
	vec_push(&known->pids, (pid_t)pid);
}

static void meet(void *context, const struct script_description *description)
{
	struct dtrace_targets *targets = context;

	if (!targets->command && !description->names_target)
		add_named(&targets->known, description->parts[VM_PROVIDER]);
}

/* What cannot be read is reported once the script has been parsed. */
static struct image *image_at(void *context, size_t index)
{
	struct dtrace_targets *targets = context;
	const probe_object_vec *objects = &targets->known.objects;

	dtrace_targets_read(targets, NULL);
	return index < objects->count ? objects->items[index].image : NULL;
}

static bool is_named(void *context, size_t index, const char *module)
{
	struct dtrace_targets *targets = context;

	return module_matches(module, &targets->known.objects.items[index]);
}

struct script_target dtrace_targets_for_script(struct dtrace_targets *targets)
{
	return (struct script_target){targets, meet, image_at, is_named};
}

void dtrace_targets_free(struct dtrace_targets *targets)
{
	vec_foreach (object, &targets->known.objects) {
		free((char *)object->path);
		image_close(object->image);
	}
	vec_foreach (layout, &targets->layouts)
		layout_release(*layout);
	vec_free(&targets->known.objects);
	vec_free(&targets->known.pids);
	vec_free(&targets->layouts);
}
