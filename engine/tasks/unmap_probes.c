#include "engine/tasks/unmap_probes.h"

#include <string.h>

#include "agent/reading/arch_keys.h"
#include "agent/reading/unmaps.h"
#include "agent/tripwires.h"
#include "base/mem.h"
#include "base/strings.h"
#include "engine/state/images.h"
#include "tracer/proc/layout.h"
#include "tracer/proc/maps.h"

static void publish(struct space *space, bool sees_unmaps, uint32_t round)
{
	struct patch_set *patch_set = &space->patch_set;
	struct agent_mapping *mapping = &patch_set->agent_mapping;

	mapping->config.sees_unmaps = sees_unmaps;
	mapping->config.unmap_round = round;
	agent_mapping_update(mapping, &patch_set->memory, sees_unmaps);
	agent_mapping_update(mapping, &patch_set->memory, unmap_round);
}

/* A task that chooses anew may take the hooks out, so the agent forgets all that it knew. */
void unmap_probes_begin(struct space_task *task)
{
	struct space *space = task->space;
	uint32_t round = space->patch_set.agent_mapping.config.unmap_round;

	task->watches_unmaps = (round || space->unmap_hooks == UNMAP_HOOKS_WANTED) &&
	                       space->unmap_hooks != UNMAP_HOOKS_REFUSED;
	if (task->watches_unmaps && task->everything)
		publish(space, false, round + 1);
}

/* The action of an edge only orders the hooks at one point. */
static struct want want_at(const struct call_site *site, uint64_t addr, enum edge_point point,
                           enum tripwire tripwire)
{
	return (struct want){
	        .addr = addr,
	        .consumer = {CONSUMER_ENGINE, ON_INSTRUCTION, tripwire},
	        .edge = {.addr = addr,
	                 .point = point,
	                 .action = tripwire == TRIPWIRE_AFTER_UNMAP ? REGION_LEAVE : REGION_COUNT},
	        .code_start = site->unit};
}

/* An instruction that makes any call may do without a hook after it. The one that has no room for
 * it is a C library's for the calls that can be cancelled, and none of those takes memory away. */
static void want_way(struct choice *choice, const struct call_site *site,
                     const struct call_way *way, bool is_first)
{
	struct want after = want_at(site, site->after, POINT_BEFORE, TRIPWIRE_AFTER_UNMAP);
	bool has_after =
	        site->may_hook_after &&
	        (site->number >= 0 || !demands_leave_out(&choice->object->demands, &after));
	struct want before =
	        want_at(site, way->addr, way->is_branch ? POINT_TAKEN : POINT_AFTER,
	                has_after ? TRIPWIRE_BEFORE_UNMAP : TRIPWIRE_ONLY_BEFORE_UNMAP);

	choice_want(choice, &before);
	if (has_after && is_first)
		choice_want(choice, &after);
}

void unmap_probes_choose(struct choice *choice)
{
	struct space_task *task = choice->task;

	if (!task->watches_unmaps || !images_open_code(task->space->engine, choice->object))
		return;
	const struct call_sites *found = images_call_sites(task->space->engine, choice->object);

	task->misses_unmaps |= found->problem != NULL;
	vec_foreach (way, &found->ways) {
		const struct call_site *site = &found->sites.items[way->site];

		if (site->number < 0 || call_may_unmap((uint64_t)site->number))
			want_way(choice, site, way,
			         way == found->ways.items || way[-1].site != way->site);
	}
}

static void refuse(struct space *space)
{
	publish(space, false, space->patch_set.agent_mapping.config.unmap_round);
	space->unmap_hooks = UNMAP_HOOKS_REFUSED;
	space->tasks.goals |= TASK_CHOOSE; /* the hooks that are in are of no use */
}

void unmap_probes_finish(struct space_task *task)
{
	struct space *space = task->space;

	if (task->watches_unmaps && (task->misses_unmaps || task->has_failed))
		refuse(space);
	else if (task->watches_unmaps && task->everything)
		publish(space, true, space->patch_set.agent_mapping.config.unmap_round);
}

/* Shared memory is listed as a file too, but nobody can open that. */
static bool is_of_file(const struct mapping *mapping)
{
	return mapping->inode && strcmp(mapping->path, "/dev/zero") != 0 &&
	       !starts_with(mapping->path, "/SYSV");
}

/* False if the process has an io_uring, which can take memory away with no system call. */
static bool find_fickle(const struct space *space, const struct maps *maps,
                        struct fickle_chunks *fickle)
{
	vec_foreach (mapping, &maps->list) {
		if (strstr(mapping->path, "[io_uring]"))
			return false;
		if (is_of_file(mapping) &&
		    !agent_mapping_holds(&space->patch_set.agent_mapping, mapping->start) &&
		    (mapping->shared || !layout_find(space->layout, mapping->start)))
			fickle_add(fickle, mapping->start, mapping->end - mapping->start);
	}
	return maps->list.count;
}

/* The round comes last, since it tells the threads that the rest is there. */
static bool write_survey(const struct patch_set *patch_set, const struct unmaps_survey *survey)
{
	const struct agent_config *config = &patch_set->agent_mapping.config;
	uint64_t start = (uintptr_t)config->unmaps;

	return memory_write(&patch_set->memory, start + offsetof(struct unmaps, survey), survey,
	                    sizeof(*survey)) &&
	       memory_write(&patch_set->memory, start + offsetof(struct unmaps, surveyed_round),
	                    &config->unmap_round, sizeof(config->unmap_round));
}

/* The hooks note what is mapped from here on. */
void unmap_probes_survey(struct space_task *task)
{
	struct space *space = task->space;
	const struct tracee *tracee = space_any_thread(space);

	if (!task->watches_unmaps || !task->everything || !tracee || !space->layout ||
	    space->unmap_hooks == UNMAP_HOOKS_REFUSED)
		return;
	struct unmaps_survey *survey = mem_zalloc(sizeof(*survey));
	struct maps maps = {0};

	survey->has_keys = keys_are_enabled();
	if (!maps_read(tracee->tid, &maps, NULL) || !find_fickle(space, &maps, &survey->fickle) ||
	    !write_survey(&space->patch_set, survey))
		refuse(space);
	maps_free(&maps);
	free(survey);
}
