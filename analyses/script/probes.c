#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "analyses/script/probes_private.h"
#include "base/buffer.h"
#include "base/macros.h"
#include "base/mem.h"
#include "symbols/image.h"
#include "symbols/object_name.h"

#define PADDING_ROOM 64 /* for the NULs of a probe's names, and the alignment of its parts */

static bool glob_matches(const char *glob, const char *name)
{
	if (!*glob)
		return true;
	return glob[strcspn(glob, "*?[\\")] ? fnmatch(glob, name, 0) == 0 : strcmp(glob, name) == 0;
}

bool search_matches(const struct search *search, enum vm_name_part part, const char *name)
{
	return glob_matches(search->description->parts[part], name);
}

static bool is_given_target(const struct probe_targets *targets, pid_t pid)
{
	for (size_t i = targets->given; i < targets->pids.count; i++)
		if (targets->pids.items[i] == pid)
			return false;
	return true;
}

bool search_matches_provider(const struct search *search, const char *name)
{
	char numbered[256];

	if (search->description->names_target)
		return is_given_target(search->probes->targets, search->pid) &&
		       search_matches(search, VM_PROVIDER, name);
	snprintf(numbered, sizeof(numbered), "%.200s%d", name, search->pid);
	return search_matches(search, VM_PROVIDER, numbered) ||
	       search_matches(search, VM_PROVIDER, name);
}

/* A module may be named without its endings: libc.so and libc both match libc.so.6. */
static bool stem_matches(const char *glob, const char *whole, bool cuts_version)
{
	char name[256];

	snprintf(name, sizeof(name), "%s", whole);
	for (char *cut; !glob_matches(glob, name); *cut = '\0') {
		cut = strrchr(name, '.');
		if (!cut && cuts_version)
			cut = strrchr(name, '-');
		if (!cut)
			return false;
	}
	return true;
}

static bool program_matches(const char *glob, const char *name)
{
	return strcmp(glob, "a.out") == 0 || stem_matches(glob, name, false);
}

bool module_matches(const char *glob, const struct probe_object *object)
{
	if (*object->path == '[')
		return false;
	return object->is_program ? object_name_matches(object->path, program_matches, glob)
	                          : stem_matches(glob, basename(object->path), true);
}

/* The entry that the probes with this one's four names share. Its value is the first of them. */
static struct dict_entry *find_namesakes(struct script_probes *probes, const struct probe *probe)
{
	struct buffer names = {0};

	for (size_t i = 0; i < VM_NAME_PARTS; i++)
		buffer_add(&names, probe->names[i], strlen(probe->names[i]) + 1);
	struct dict_entry *entry =
	        dict_add(&probes->by_names, (struct dict_key){names.data, names.size, 0});

	buffer_free(&names);
	return entry;
}

static bool overrides_anything(const struct script *script)
{
	vec_foreach (clause, &script->clauses)
		if (clause->overrides)
			return true;
	return false;
}

static struct probe *add_probe(struct script_probes *probes, const struct probe *model,
                               struct dict_entry *namesakes)
{
	const struct probe *twin = namesakes->value;
	struct probe *probe = mem_dup(model, sizeof(*model));
	struct probe_code *code = &probe->code;

	for (size_t i = 0; i < VM_NAME_PARTS; i++)
		probe->names[i] = mem_strdup(model->names[i]);
	if (code->note)
		code->note = mem_strdup(code->note);
	if (code->operands)
		code->operands =
		        mem_dup(code->operands, code->operand_count * sizeof(*code->operands));
	/* After compilation only override() needs the image. Keeping it otherwise would hold the
	 * file open long after its process has gone. */
	if (probes->region && !overrides_anything(probes->script))
		code->image = NULL;
	if (code->image)
		image_retain(code->image);
	if (!probe->id)
		probe->id = twin ? twin->id : probes->next_id++;
	if (probe->id < FIRST_FREE_PROBE_ID)
		probes->fixed[probe->id] = probe;
	if (!twin) {
		namesakes->value = probe;
		map_put(&probes->by_id, probe->id, probe);
	}
	probes->rates += probe->provider == &profile_provider;
	vec_push(&probes->all, probe);
	if (probes->found)
		vec_push(probes->found, probe);
	return probe;
}

static void add_clause(struct script_probes *probes, struct probe *probe, uint32_t clause)
{
	if (probe->clauses.count && *vec_last(&probe->clauses) == clause)
		return;
	vec_push(&probe->clauses, clause);
	probes->enablings++;
}

static void note_match(struct search *search, struct probe *probe)
{
	struct script_probes *probes = search->probes;

	probes->counts[search->description->number]++;
	vec_push(probes->matches, probe);
	add_clause(probes, probe, search->clause);
	if (search->object)
		return;
	probes->sources |= 1U << probe->source;
	if (!probes->needs_target && probe->provider != &dtrace_provider &&
	    probe->source != SOURCE_TIMER)
		probes->needs_target = search->description;
}

/* A kernel's probe is all of its places, so it has no namesakes. */
static void accept_in_kernel(struct search *search, struct probe *model)
{
	struct dict_entry *namesakes = find_namesakes(search->probes, model);
	struct probe *known = namesakes->value;
	probe_place_vec places = {0};

	if (!known && search->provider->place(search, model, &places, NULL)) {
		model->source = SOURCE_KERNEL;
		model->places = places;
		vec_unshare(&model->places); /* with no room to spare, as there may be very many */
		known = add_probe(search->probes, model, namesakes);
	}
	vec_free(&places);
	if (known)
		note_match(search, known);
}

void search_accept(struct search *search, const struct probe *probe)
{
	struct script_probes *probes = search->probes;
	const char *name = search->description->parts[VM_NAME];
	struct probe model = *probe;
	char provider[256];

	if (probes->near)
		return;
	model.provider = search->provider;
	if (!model.names[VM_PROVIDER])
		model.names[VM_PROVIDER] = search->provider->name;
	if (search->provider->place) {
		accept_in_kernel(search, &model);
		return;
	}
	if (search->object) {
		snprintf(provider, sizeof(provider), "%.200s%d", model.names[VM_PROVIDER],
		         search->pid);
		model.names[VM_PROVIDER] = provider;
		model.names[VM_MODULE] = object_name(search->object->path);
		model.source = SOURCE_CODE;
		model.code.image = search->object->image;
	}
	/* The pid provider has set is_named already, from the function's name. */
	if (search->provider != &pid_provider)
		model.code.is_named = *name && !strpbrk(name, "*?[");
	struct dict_entry *namesakes = find_namesakes(probes, &model);
	const uint64_t place[] = {(uintptr_t)probes->found, model.code.addr,
	                          model.code.moment,        model.code.edge.action,
	                          model.code.edge.point,    model.code.edge.slot};
	struct dict_key key = {place, sizeof(place), namesakes->index};
	struct probe *known = dict_get(&probes->by_place, key);

	if (!known) {
		known = add_probe(probes, &model, namesakes);
		dict_put(&probes->by_place, key, known);
	}
	known->code.is_named |= model.code.is_named;
	note_match(search, known);
}

static void offer_near(struct search *search, const struct probe *probe)
{
	struct script_probes *probes = search->probes;
	enum vm_name_part other = probes->near_part == VM_NAME ? VM_FUNCTION : VM_NAME;
	const char *name = probe->names[probes->near_part];

	if (!search_matches(search, other, probe->names[other]))
		return;
	near_offer(probes->near, name);
	if (probes->near->best == name) {
		vec_push(&probes->near_names, mem_strdup(name));
		probes->near->best = *vec_last(&probes->near_names);
	}
}

void search_offer(struct search *search, const struct probe *probe)
{
	if (search->description->id) {
		if (probe->id == search->description->id)
			search_accept(search, probe);
		return;
	}
	if (!search->object && !search_matches(search, VM_MODULE, probe->names[VM_MODULE]))
		return;
	if (search->probes->near)
		offer_near(search, probe);
	else if (search_matches(search, VM_FUNCTION, probe->names[VM_FUNCTION]) &&
	         search_matches(search, VM_NAME, probe->names[VM_NAME]))
		search_accept(search, probe);
}

void search_offer_event(struct search *search, const struct probe *probe)
{
	static const char *const kernels[] = {"",     "vmlinux", "genunix",
	                                      "unix", "kernel",  "mach_kernel"};
	bool names_kernel = false;

	for (size_t i = 0; i < ARRAY_SIZE(kernels); i++)
		names_kernel |= strcmp(search->description->parts[VM_MODULE], kernels[i]) == 0;
	if (names_kernel &&
	    strcmp(search->description->parts[VM_PROVIDER], search->provider->name) == 0 &&
	    strcmp(search->description->parts[VM_NAME], probe->names[VM_NAME]) == 0)
		search_accept(search, probe);
	else
		search_offer(search, probe);
}

/* The pid that goes into the names of a process's probes. A followed child uses the pid of the
 * first target. */
static pid_t naming_pid(const struct probe_targets *targets, pid_t pid)
{
	vec_foreach (known, &targets->pids)
		if (*known == pid)
			return pid;
	return targets->pids.count ? targets->pids.items[0] : pid;
}

/* False if the provider part is the plain name of a provider that has no probes in objects. */
static bool may_name_object_provider(const struct script_probes *probes,
                                     const struct script_description *description)
{
	for (const struct provider *const *provider = providers_of(probes->script); *provider;
	     provider++)
		if ((*provider)->offer &&
		    strcmp((*provider)->name, description->parts[VM_PROVIDER]) == 0)
			return false;
	return !description->id;
}

void probes_search(struct script_probes *probes, const struct script_description *description,
                   uint32_t clause, const struct probe_object *object)
{
	struct search search = {.probes = probes,
	                        .description = description,
	                        .object = object,
	                        .listing = probes->targets->listing,
	                        .suggesting = probes->near != NULL,
	                        .clause = clause,
	                        .pid = object ? naming_pid(probes->targets, object->pid) : 0};

	if (object && (!may_name_object_provider(probes, description) ||
	               !module_matches(description->parts[VM_MODULE], object)))
		return;
	for (const struct provider *const *each = providers_of(probes->script); *each; each++) {
		const struct provider *provider = search.provider = *each;

		if (!object && provider->offer &&
		    search_matches(&search, VM_PROVIDER, provider->name))
			provider->offer(&search);
		if (object && provider->offer_in_object &&
		    (!provider->name || search_matches_provider(&search, provider->name)))
			provider->offer_in_object(&search);
	}
}

/* The matches of one description. Descriptions with the same text share them, so that only the
 * first one needs a search. */
struct known_matches {
	bool is_known;
	uint32_t latest_clause;
	probe_vec probes;
};

static void enable_matches(struct script_probes *probes,
                           const struct script_description *description, uint32_t clause,
                           const struct probe_object *object, struct known_matches *known)
{
	if (!known->is_known) {
		probes->matches = &known->probes;
		probes_search(probes, description, clause, object);
		probes->matches = NULL;
	} else if (known->latest_clause != clause) {
		vec_foreach (probe, &known->probes)
			add_clause(probes, *probe, clause);
	}
	known->is_known = true;
	known->latest_clause = clause;
}

static void search_all(struct script_probes *probes, const struct probe_object *object)
{
	const struct script *script = probes->script;
	struct known_matches *known = mem_array(script->different_descriptions + 1, sizeof(*known));
	size_t work = 0;

	for (uint32_t i = 0; i < script->clauses.count; i++) {
		for (const struct script_description *each = script->clauses.items[i].descriptions;
		     each && work <= MATCH_LIMIT; each = each->next) {
			struct known_matches *matches = &known[each->number];
			bool is_repeat = matches->is_known && matches->latest_clause == i;

			enable_matches(probes, each, i, object, matches);
			work += is_repeat ? 0 : matches->probes.count;
		}
	}
	probes->has_too_many |= work > MATCH_LIMIT || probes->enablings > MATCH_LIMIT;
	for (size_t i = 0; i < script->different_descriptions; i++)
		vec_free(&known[i].probes);
	free(known);
}

bool probes_may_lie_in(const struct script_probes *probes, const struct probe_object *object)
{
	vec_foreach (clause, &probes->script->clauses)
		for (const struct script_description *each = clause->descriptions; each;
		     each = each->next)
			if (may_name_object_provider(probes, each) &&
			    (!object || module_matches(each->parts[VM_MODULE], object)))
				return true;
	return false;
}

static uint32_t put_bytes(struct script_probes *probes, const void *bytes, size_t size)
{
	size_t offset = probes->region_used;

	probes->region_used += ALIGN_UP(size, 8);
	if (size)
		memcpy(probes->region + offset, bytes, size);
	return (uint32_t)offset;
}

/* Writes a probe into the shared state, where the virtual machine finds it. If there is no room,
 * the probe's offset stays 0. */
static void publish(struct script_probes *probes, struct probe *probe)
{
	const struct probe_code *code = &probe->code;
	struct vm_probe head = {.id = probe->id, .clause_count = (uint32_t)probe->clauses.count};
	struct script_site site = {code->condition, (uint32_t)code->operand_count};
	size_t operands_size = code->operand_count * sizeof(*code->operands);
	size_t clauses_size = probe->clauses.count * sizeof(uint32_t);
	size_t needed = sizeof(head) + clauses_size + sizeof(site) + operands_size + PADDING_ROOM;

	for (size_t i = 0; i < VM_NAME_PARTS; i++)
		needed += strlen(probe->names[i]);
	if (!probes->region || probe->offset || probes->has_too_many ||
	    needed > probes->region_size - probes->region_used)
		return;
	for (size_t i = 0; i < VM_NAME_PARTS; i++)
		head.names[i] = put_bytes(probes, probe->names[i], strlen(probe->names[i]) + 1);
	head.detail = put_bytes(probes, &site, sizeof(site));
	put_bytes(probes, code->operands, operands_size);
	probe->offset = (uint32_t)probes->region_used;
	memcpy(probes->region + probe->offset, &head, sizeof(head));
	memcpy(probes->region + probe->offset + sizeof(head), probe->clauses.items, clauses_size);
	probes->region_used += ALIGN_UP(sizeof(head) + clauses_size, 8);
	map_put(&probes->by_offset, probe->offset, probe);
}

void probes_publish(struct script_probes *probes, void *region, size_t size)
{
	pthread_mutex_lock(&probes->lock);
	probes->region = region;
	probes->region_size = size;
	probes->region_used = sizeof(struct vm_probe) + 4; /* offset 0 is a probe with no clauses */
	vec_foreach (probe, &probes->all)
		publish(probes, *probe);
	pthread_mutex_unlock(&probes->lock);
}

/* The key does not use the image's address, since the command and the daemon may each open the same
 * file. */
static struct dict_entry *find_object(struct script_probes *probes,
                                      const struct probe_object *object)
{
	const char *build_id = image_build_id(object->image), *name = basename(object->path);
	const uint64_t facts[] = {(uint64_t)naming_pid(probes->targets, object->pid),
	                          object->is_program, *build_id ? 0 : image_serial(object->image),
	                          image_with_names(object->image) != object->image};
	struct buffer key = {0};

	buffer_add(&key, facts, sizeof(facts));
	buffer_printf(&key, "%s/%s", build_id, name);
	struct dict_entry *entry =
	        dict_add(&probes->objects, (struct dict_key){key.data, key.size, 0});

	buffer_free(&key);
	return entry;
}

void probes_in_object(struct script_probes *probes, const struct probe_object *object,
                      probe_vec *out)
{
	pthread_mutex_lock(&probes->lock);
	struct dict_entry *entry = find_object(probes, object);
	probe_vec *found = entry->value;

	if (!found) {
		entry->value = probes->found = found = mem_zalloc(sizeof(*found));
		search_all(probes, object);
		probes->found = NULL;
	}
	vec_foreach (probe, found) {
		publish(probes, *probe);
		vec_push(out, *probe);
	}
	pthread_mutex_unlock(&probes->lock);
}

struct script_probes *probes_create(const struct script *script,
                                    const struct probe_targets *targets)
{
	struct script_probes *probes = mem_zalloc(sizeof(*probes));
	probe_vec found = {0};

	probes->script = script;
	probes->targets = targets;
	probes->next_id =
	        script->options->in_kernel ? FIRST_FREE_KERNEL_PROBE_ID : FIRST_FREE_PROBE_ID;
	probes->counts = mem_array(script->different_descriptions + 1, sizeof(*probes->counts));
	pthread_mutex_init(&probes->lock, NULL);
	search_all(probes, NULL);
	probes_number_routines(probes);
	vec_foreach (object, &targets->objects)
		probes_in_object(probes, object, &found);
	vec_free(&found);
	return probes;
}

void probes_free(struct script_probes *probes)
{
	if (!probes)
		return;
	vec_foreach (each, &probes->all) {
		struct probe *probe = *each;

		for (size_t i = 0; i < VM_NAME_PARTS; i++)
			free((char *)probe->names[i]);
		free((void *)probe->code.operands);
		free((char *)probe->code.note);
		image_close(probe->code.image);
		vec_free(&probe->places);
		vec_free(&probe->clauses);
		free(probe);
	}
	vec_foreach (entry, &probes->objects.entries)
		vec_free((probe_vec *)(*entry)->value);
	vec_free_with_items(&probes->near_names);
	vec_free(&probes->all);
	dict_free(&probes->by_place);
	dict_free(&probes->by_names);
	map_free(&probes->by_id);
	map_free_with_values(&probes->whole_names);
	map_free(&probes->by_offset);
	dict_free_with_values(&probes->checked_routines);
	dict_free_with_values(&probes->routines);
	vec_free(&probes->routine_texts);
	free(probes->counts);
	probes_forget_clauses(probes);
	dict_free_with_values(&probes->objects);
	pthread_mutex_destroy(&probes->lock);
	free(probes);
}

void probes_all(struct script_probes *probes, probe_vec *out)
{
	pthread_mutex_lock(&probes->lock);
	vec_foreach (probe, &probes->all)
		vec_push(out, *probe);
	pthread_mutex_unlock(&probes->lock);
}

static void *look_up(struct script_probes *probes, const struct map *map, uint64_t key)
{
	pthread_mutex_lock(&probes->lock);
	void *value = map_get(map, key);

	pthread_mutex_unlock(&probes->lock);
	return value;
}

const struct probe *probes_by_id(struct script_probes *probes, uint32_t id)
{
	return id < FIRST_FREE_PROBE_ID ? probes->fixed[id] : look_up(probes, &probes->by_id, id);
}

const struct probe *probes_by_offset(struct script_probes *probes, uint32_t offset)
{
	return look_up(probes, &probes->by_offset, offset);
}

size_t probes_matched(struct script_probes *probes, const struct script_description *description)
{
	pthread_mutex_lock(&probes->lock);
	size_t count = probes->counts[description->number];

	pthread_mutex_unlock(&probes->lock);
	return count;
}

bool probes_use(const struct script_probes *probes, enum probe_source source)
{
	return probes->sources & 1U << source;
}

const struct script_description *probes_need_target(const struct script_probes *probes)
{
	return probes->needs_target;
}
