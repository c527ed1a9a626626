#include "analyses/script/recipe.h"

#include <string.h>

#include "analyses/script/session.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/mem.h"
#include "symbols/image.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/status.h"

/* The packed form is this, the pids, and then texts that each end with a zero: the macros, the
 * paths of the libraries that are yet to be loaded, and each source's flags, name and text. Both
 * sides are the same build of sonde. */
struct head {
	struct script_options options;
	size_t pids, given, macros, loads, sources;
	pid_t command_pid;
	bool is_terminal;
};

struct rebuilt {
	struct session_plan plan; /* first, since it is the config */
	struct buffer packed;     /* which the strings are borrowed from */
	struct script_options options;
	struct probe_targets targets;
	VEC(struct layout *) layouts;
	VEC(char *) macros;
	VEC(struct script_source) sources;
	struct script_target target;
};

static void put_text(struct buffer *out, const char *text)
{
	buffer_add(out, text, strlen(text) + 1);
}

static void pack(const void *config, struct buffer *out)
{
	const struct session_plan *plan = config;
	const struct script_recipe *recipe = plan->recipe;
	const struct probe_targets *targets = recipe->targets;
	struct head head = {.options = recipe->options,
	                    .pids = targets->pids.count,
	                    .given = targets->given,
	                    .macros = recipe->macros.count,
	                    .sources = recipe->source_count,
	                    .command_pid = plan->command_pid,
	                    .is_terminal = plan->sink.is_terminal};

	vec_foreach (object, &targets->objects)
		head.loads += object->is_foreseen;
	buffer_add(out, &head, sizeof(head));
	buffer_add(out, targets->pids.items, head.pids * sizeof(pid_t));
	for (size_t i = 0; i < head.macros; i++)
		put_text(out, recipe->macros.arguments[i]);
	vec_foreach (object, &targets->objects)
		if (object->is_foreseen)
			put_text(out, object->path);
	for (size_t i = 0; i < head.sources; i++) {
		const struct script_source *source = &recipe->sources[i];

		put_text(out,
		         (const char[]){(char)('0' + 2 * source->last_part + source->by_id), 0});
		put_text(out, source->name ?: "");
		put_text(out, script_ready_text(plan->script, i));
	}
}

/* NULL past the end. A buffer's text always ends with a zero. */
static char *take_text(struct buffer *packed, size_t *at)
{
	char *text = *at < packed->size ? packed->data + *at : NULL;

	*at += text ? strlen(text) + 1 : 0;
	return text;
}

static void add_object(struct rebuilt *built, pid_t pid, const char *path, struct image *image,
                       bool is_program)
{
	vec_push(&built->targets.objects,
	         (struct probe_object){
	                 .pid = pid, .path = path, .image = image, .is_program = is_program});
}

static bool add_process(struct rebuilt *built, pid_t pid, struct error *err)
{
	struct layout *layout = layout_read(status_live_thread(pid), err);
	size_t count;

	if (!layout)
		return false;
	vec_push(&built->targets.pids, pid);
	vec_push(&built->layouts, layout);
	for (const struct layout_object *object = layout_objects(layout, &count); count--; object++)
		if (object->image)
			add_object(built, pid, object->path, image_retain(object->image),
			           object->is_program);
	return true;
}

static bool refuse_damaged(struct error *err)
{
	return error_set(err, "the script did not reach the daemon whole");
}

static bool read_head(struct rebuilt *built, struct head *head, size_t *at, struct error *err)
{
	const struct buffer *packed = &built->packed;

	if (packed->size < sizeof(*head))
		return refuse_damaged(err);
	memcpy(head, packed->data, sizeof(*head));
	if (!head->pids || head->given > head->pids ||
	    head->pids > (packed->size - sizeof(*head)) / sizeof(pid_t))
		return refuse_damaged(err);
	built->options = head->options;
	built->options.cpppath = NULL;
	memset(&built->options.cpp_arguments, 0, sizeof(built->options.cpp_arguments));
	memset(&built->options.loads, 0, sizeof(built->options.loads));
	built->targets.given = head->given;
	built->plan.command_pid = head->command_pid;
	built->plan.sink.is_terminal = head->is_terminal;
	*at = sizeof(*head);
	for (size_t i = 0; i < head->pids; i++, *at += sizeof(pid_t)) {
		pid_t pid;

		memcpy(&pid, packed->data + *at, sizeof(pid));
		if (!add_process(built, pid, err))
			return false;
	}
	return true;
}

static bool read_packed(struct rebuilt *built, struct error *err)
{
	struct buffer *packed = &built->packed;
	struct head head = {0};
	size_t at = 0;

	if (!read_head(built, &head, &at, err))
		return false;
	for (size_t i = 0; i < head.macros; i++) {
		vec_push(&built->macros, take_text(packed, &at));
		if (!*vec_last(&built->macros))
			return refuse_damaged(err);
	}
	for (size_t i = 0; i < head.loads; i++) {
		const char *path = take_text(packed, &at);
		struct image *image = path ? image_open(path, err) : NULL;

		if (!image)
			return path ? false : refuse_damaged(err);
		add_object(built, built->targets.pids.items[0], path, image, false);
	}
	for (size_t i = 0; i < head.sources; i++) {
		const char *flags = take_text(packed, &at), *name = take_text(packed, &at);
		const char *text = take_text(packed, &at);

		if (!text || *flags < '0' || (*flags - '0') / 2 > VM_NAME)
			return refuse_damaged(err);
		vec_push(&built->sources, (struct script_source){.name = *name ? name : NULL,
		                                                 .text = text,
		                                                 .size = strlen(text),
		                                                 .last_part = (*flags - '0') / 2,
		                                                 .by_id = (*flags - '0') % 2,
		                                                 .is_ready = true});
	}
	return true;
}

/* The command has found the processes that the descriptions name. */
static void meet(void *context, const struct script_description *description)
{
	(void)context, (void)description;
}

static struct image *image_at(void *context, size_t index)
{
	const struct probe_targets *targets = context;

	return index < targets->objects.count ? targets->objects.items[index].image : NULL;
}

static bool is_named(void *context, size_t index, const char *module)
{
	return module_matches(module,
	                      &((const struct probe_targets *)context)->objects.items[index]);
}

static bool compile(struct rebuilt *built, struct error *err)
{
	const struct probe_targets *targets = &built->targets;
	const struct script_macros macros = {built->macros.items, built->macros.count,
	                                     targets->given ? targets->pids.items[0] : 0};
	struct buffer problem = {0};

	built->target = (struct script_target){&built->targets, meet, image_at, is_named};
	struct script *script = script_parse(built->sources.items, built->sources.count, &macros,
	                                     &built->target, &built->options, &problem);
	bool ok = script;

	built->plan.script = script;
	if (ok) {
		built->plan.probes = probes_create(script, targets);
		const struct script_environment environment =
		        probes_environment(built->plan.probes, true);

		ok = script_compile(script, &environment, &problem);
	}
	if (!ok)
		error_set(err, "the target has changed since the script was compiled: %.*s",
		          (int)strcspn(buffer_text(&problem), "\n"), buffer_text(&problem));
	buffer_free(&problem);
	return ok;
}

static void release(void *config)
{
	struct rebuilt *built = config;

	probes_free(built->plan.probes);
	script_free((struct script *)built->plan.script);
	script_options_free(&built->options);
	vec_foreach (object, &built->targets.objects)
		image_close(object->image);
	vec_foreach (layout, &built->layouts)
		layout_release(*layout);
	vec_free(&built->targets.objects);
	vec_free(&built->targets.pids);
	vec_free(&built->layouts);
	vec_free(&built->macros);
	vec_free(&built->sources);
	buffer_free(&built->packed);
	free(built);
}

static void *unpack(const struct buffer *packed, struct error *err)
{
	struct rebuilt *built = mem_zalloc(sizeof(*built));

	buffer_add(&built->packed, buffer_text(packed), packed->size);
	if (read_packed(built, err) && compile(built, err))
		return built;
	release(built);
	return NULL;
}

const struct config_transport recipe_transport = {pack, unpack, release};
