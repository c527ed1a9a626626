/* Asking the analyses what they want, and planning it. This runs on the worker. */
#include <elf.h>
#include <link.h>
#include <string.h>

#include "breakpoints/code.h"
#include "daemon/engine/private.h"
#include "symbols/image.h"
#include "tracer/layout.h"

enum {
	PROGRESS_EVERY = 256,
	RESOLVER_SLOT = 2, /* of the GOT: where a lazy PLT entry goes */
};

struct choice {
	struct planning *planning;
	const struct layout_object *loaded;
	struct object *object;
};

pid_t choice_pid(const struct choice *choice)
{
	return choice->planning->pid;
}

const char *choice_path(const struct choice *choice)
{
	return choice->loaded->path;
}

bool choice_is_program(const struct choice *choice)
{
	return choice->loaded->is_program;
}

uint64_t choice_bias(const struct choice *choice)
{
	return choice->loaded->bias;
}

struct image *choice_image(struct choice *choice)
{
	return choice->loaded->image;
}

/* The vDSO is left alone: its code is the kernel's, and its end holds our stub. */
static void open_code(struct engine *engine, struct object *object)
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

static bool is_beyond_bare(const struct space *space, const struct want *want)
{
	return space->probes.is_bare && want->consumer.kind != CONSUMER_ENGINE &&
	       want->consumer.kind != CONSUMER_TIMING;
}

void choice_want(struct choice *choice, const struct want *want)
{
	if (is_beyond_bare(choice->planning->space, want)) {
		vec_push(&choice->planning->placements, (struct placement){choice->object, *want});
		return;
	}
	open_code(choice->planning->space->engine, choice->object);
	demands_add(&choice->object->demands, want);
	if (want->semaphore)
		vec_push(&choice->object->next_semaphores, want->semaphore);
	vec_push(&choice->planning->placements, (struct placement){choice->object, *want});
}

static bool is_implementation(const struct object *object, uint64_t addr, uint64_t resolver)
{
	const struct code_range *range = image_range_at(object->image, addr);

	return addr != resolver && image_is_code(object->image, addr) && !(range && range->is_plt);
}

/* The slots that the loader fills for an ifunc, in any object: by its resolver, or by a name. */
static void index_slots(struct planning *planning)
{
	vec_foreach (each, &planning->space->probes.objects) {
		const struct object *object = *each;
		size_t count = 0;
		const struct relocation *relocations =
		        object->image ? image_relocations(object->image, &count) : NULL;

		for (const struct relocation *r = relocations; r && r < relocations + count; r++) {
			if (r->type == R_X86_64_IRELATIVE)
				vec_push(&planning->slots,
				         (struct got_slot){object->bias + (uint64_t)r->addend,
				                           object->bias + r->addr});
			else if (r->symbol && !r->addend)
				vec_push(
				        &planning->slots,
				        (struct got_slot){map_hash(r->symbol, strlen(r->symbol), 0),
				                          object->bias + r->addr});
		}
	}
	planning->has_slots = true;
}

static uint64_t read_slots(struct choice *choice, uint64_t key, uint64_t resolver)
{
	vec_foreach (slot, &choice->planning->slots) {
		uint64_t value;

		if (slot->key == key &&
		    memory_read(&choice->planning->space->probes.memory, slot->addr, &value,
		                sizeof(value)) &&
		    is_implementation(choice->object, value - choice->object->bias, resolver))
			return value - choice->object->bias;
	}
	return 0;
}

static uint64_t resolve_from_slots(struct choice *choice, uint64_t resolver)
{
	size_t count;
	const struct symbol *symbols = image_symbols(choice->object->image, &count);

	if (!choice->planning->has_slots)
		index_slots(choice->planning);
	uint64_t chosen = read_slots(choice, resolver + choice->object->bias, resolver);

	for (size_t i = 0; !chosen && i < count; i++)
		if (symbols[i].addr == resolver && symbols[i].is_ifunc)
			chosen = read_slots(choice,
			                    map_hash(symbols[i].name, strlen(symbols[i].name), 0),
			                    resolver);
	return chosen;
}

uint64_t choice_resolve(struct choice *choice, uint64_t resolver)
{
	struct space *space = choice->planning->space;
	const struct object *object = choice->object;

	vec_foreach (resolution, &space->resolutions) {
		uint64_t chosen = resolution->chosen - object->bias;

		if (resolution->resolver == resolver + object->bias)
			return is_implementation(object, chosen, resolver) ? chosen : 0;
	}
	uint64_t chosen = resolve_from_slots(choice, resolver);

	if (chosen)
		vec_push(&space->resolutions,
		         (struct resolution){resolver + object->bias, chosen + object->bias});
	else if (resolver <= UINT32_MAX)
		choice_want(choice, &(struct want){.addr = resolver,
		                                   .consumer = {CONSUMER_ENGINE, ON_RETURN,
		                                                (uint32_t)resolver}});
	return chosen;
}

/* The loader calls this empty function whenever it has mapped or unmapped something. */
static void watch_loader(struct choice *choice)
{
	struct image *img = choice->object->image;
	uint64_t base, size;

	/* Only the loader itself, or a static program, needs no other loader. */
	if (!img || (choice->loaded->is_program ? image_section(img, ".interp", &base, &size)
	                                        : !choice->loaded->is_loader))
		return;
	uint64_t notifier = image_lookup(img, "_dl_debug_state");

	if (!notifier)
		return;
	choice_want(choice, &(struct want){.addr = notifier,
	                                   .consumer = {CONSUMER_ENGINE, ON_INSTRUCTION, 0}});
	if (choice->loaded->is_program)
		return;
	uint64_t debug = image_lookup(img, "_r_debug");

	choice->planning->space->watches_loader = true;
	choice->planning->space->loader_state =
	        debug ? debug + choice->object->bias + offsetof(struct r_debug, r_state) : 0;
}

static void choose(struct engine *engine, struct planning *planning,
                   const struct layout_object *loaded)
{
	struct choice choice = {planning, loaded,
	                        probes_object_at(&planning->space->probes, loaded->start)};
	bool any = false;

	if (!choice.object || (choice.object->is_chosen && !planning->everything))
		return;
	choice.object->is_chosen = true;
	choice.object->next_semaphores.count = 0;
	demands_clear(&choice.object->demands);
	planning->chose = true;
	vec_foreach (analysis, &engine->analyses) {
		if (analysis->choose)
			analysis->choose(analysis->context, &choice);
		any |= analysis->choose != NULL;
	}
	if (any)
		watch_loader(&choice);
}

/* A PLT entry that is not bound yet pushes its number, and ends up in the loader's resolver. */
static uint64_t lazy_resolver(const struct probes *probes, const struct object *object,
                              uint64_t addr)
{
	static const uint8_t endbr[] = {0xf3, 0x0f, 0x1e, 0xfa}, push = 0x68;
	size_t available;
	const uint8_t *bytes = image_bytes(object->image, addr, &available);
	uint64_t table, size, resolver = 0;

	if (bytes && available > sizeof(endbr) &&
	    bytes[memcmp(bytes, endbr, sizeof(endbr)) ? 0 : sizeof(endbr)] == push &&
	    image_section(object->image, ".got.plt", &table, &size))
		memory_read(&probes->memory,
		            object->bias + table + RESOLVER_SLOT * sizeof(resolver), &resolver,
		            sizeof(resolver));
	return resolver;
}

/* Until it is bound, an entry's slot leads back to the entry. */
static const char *lazy_symbol(const struct object *object, uint64_t addr)
{
	size_t count;
	const struct relocation *relocations = image_relocations(object->image, &count);

	for (size_t i = 0; i < count; i++) {
		uint64_t word;

		if (relocations[i].type == R_X86_64_JUMP_SLOT &&
		    image_read(object->image, relocations[i].addr, &word, sizeof(word)) &&
		    word == addr)
			return relocations[i].symbol;
	}
	return NULL;
}

/* Another thread may bind the slot between a hook and its jump, which then skips the resolver. */
static void follow_definitions(struct engine *engine, struct probes *probes, const char *name)
{
	vec_foreach (each, &probes->objects) {
		struct object *object = *each;
		uint64_t addr = name && object->image ? image_lookup(object->image, name) : 0;

		if (addr) {
			open_code(engine, object);
			demands_follow(&object->demands, addr);
		}
	}
}

static bool follow(struct engine *engine, const struct planning *planning, uint64_t target)
{
	struct probes *probes = &planning->space->probes;
	struct object *object = probes_object_at(probes, target);

	if (!object || !object->image)
		return false;
	const struct code_range *range = image_range_at(object->image, target - object->bias);
	uint64_t resolver =
	        range && range->is_plt ? lazy_resolver(probes, object, target - object->bias) : 0;

	if (resolver) {
		if (planning->is_threaded)
			follow_definitions(engine, probes,
			                   lazy_symbol(object, target - object->bias));
		target = resolver;
		object = probes_object_at(probes, target);
		if (!object)
			return false;
	}
	open_code(engine, object);
	return demands_follow(&object->demands, target - object->bias);
}

static bool is_hooked(const struct probes *probes, uint64_t site)
{
	const struct object *object = probes_object_at(probes, site);

	return object && demands_has_exits(&object->demands, site - object->bias);
}

/* Follows the known tail calls again, from whatever is still probed, and drops the rest. */
static void refollow(struct engine *engine, struct planning *planning)
{
	struct space *space = planning->space;
	size_t kept = 0;

	for (size_t before = SIZE_MAX; kept != before;) {
		before = kept;
		for (size_t i = kept; i < space->tails.count; i++) {
			struct tail tail = space->tails.items[i];

			if (!is_hooked(&space->probes, tail.site) ||
			    follow(engine, planning, tail.target) != tail.followed)
				continue;
			space->tails.items[i] = space->tails.items[kept];
			space->tails.items[kept++] = tail;
		}
	}
	planning->dropped_tails = kept != space->tails.count;
	space->tails.count = kept;
}

static void tick(void *context)
{
	struct planning *planning = context;
	const struct engine_options *options = &planning->space->engine->options;

	if (++planning->done % PROGRESS_EVERY == 0 && options->progress)
		options->progress(options->context, planning->done,
		                  MAX_OF(planning->total, planning->done));
}

void choice_plan(struct engine *engine, void *context)
{
	struct planning *planning = context;
	struct space *space = planning->space;
	size_t count;
	const struct layout_object *loaded = layout_objects(planning->layout, &count);

	vec_foreach (resolution, &planning->resolutions) {
		struct object *object = probes_object_at(&space->probes, resolution->resolver);

		vec_push(&space->resolutions, *resolution);
		if (object)
			object->is_chosen = false;
	}
	for (size_t i = 0; i < count; i++)
		choose(engine, planning, &loaded[i]);
	if (planning->chose || planning->unloaded)
		refollow(engine, planning);
	vec_foreach (tail, &planning->tails)
		tail->followed = follow(engine, planning, tail->target);
	planning->total = planning->placements.count;
	vec_foreach (each, &space->probes.objects) {
		struct object *object = *each;

		if (!object->demands.dirty.count && !object->next_semaphores.count)
			continue;
		/* Go parks a preempted goroutine at any instruction, where we cannot move it. */
		struct plan_limits limits = {
		        .trap_only = engine->options.trap_only || space->probes.is_bare,
		        .may_borrow = true,
		        .single_instructions = image_is_go(object->image) && !planning->is_fresh};

		open_code(engine, object);
		probes_plan(&space->probes, object, &limits, tick, planning);
	}
	if (planning->done >= PROGRESS_EVERY && engine->options.progress)
		engine->options.progress(engine->options.context, planning->done, planning->done);
}

void choice_report(struct engine *engine, void *context)
{
	struct planning *planning = context;

	vec_foreach (placement, &planning->placements) {
		struct object *object = placement->object;
		const struct consumer *consumer = &placement->want.consumer;
		struct verdict verdict =
		        demands_verdict(&object->demands, &object->trampolines, &placement->want);

		if (is_beyond_bare(planning->space, &placement->want))
			verdict = (struct verdict){PROBE_NONE,
			                           "the process cannot hold sonde's code"};
		if (consumer->kind == CONSUMER_ENGINE && !consumer->id && !verdict.engine)
			planning->space->watches_loader = false;
		vec_foreach (analysis, &engine->analyses)
			if (analysis->placed && analysis->kind == consumer->kind &&
			    consumer->kind != CONSUMER_ENGINE)
				analysis->placed(analysis->context, consumer, &verdict);
	}
}
