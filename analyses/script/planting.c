/* Tells the engine which probes a script wants in each object, and tells the user which of them
 * could not be planted. */
#include "analyses/script/provider.h"
#include "analyses/script/service_private.h"
#include "base/macros.h"
#include "symbols/dwarf/signature.h"

#define REFUSALS_NAMED 5

static bool overrides(const struct script *script, const struct probe *probe)
{
	vec_foreach (clause, &probe->clauses)
		if (script->clauses.items[*clause].overrides)
			return true;
	return false;
}

static uint32_t consumer_id_of(const struct probe *probe)
{
	const struct probe_code *code = &probe->code;
	uint32_t id = probe->offset | (code->condition == FIRES_ALWAYS ? 0 : SCRIPT_CONDITIONAL);

	for (size_t i = 0; i < code->operand_count; i++)
		if (code->operands[i].kind >= OPERAND_REGISTER &&
		    code->operands[i].kind <= OPERAND_THREAD_MEMORY)
			id |= SCRIPT_ANY_REGISTER;
	return id;
}

/* The want's address is 0 if the probe cannot be planted, or cannot be yet. */
static struct want want_of(struct choice *choice, const struct probe *probe)
{
	const struct probe_code *code = &probe->code;

	if (!probe->offset)
		return (struct want){0};
	return (struct want){.addr = code->is_ifunc ? choice_resolve(choice, code->addr)
	                                            : code->addr,
	                     .consumer = {CONSUMER_SCRIPT, code->moment, consumer_id_of(probe)},
	                     .may_trap = code->is_named,
	                     .is_part = code->is_part,
	                     .edge = code->edge,
	                     .semaphore = code->semaphore};
}

static void want_overrider(struct script_instance *instance, struct choice *choice,
                           const struct probe *probe)
{
	if (probe->code.moment != ON_ENTRY || !overrides(instance->session->script, probe) ||
	    !probe_can_override(probe) || (probe->code.is_part && probe->code.copy_of))
		return;
	struct want want = want_of(choice, probe);

	want.all_or_none = true;
	want.consumer.moment = ON_RETURN;
	want.consumer.id |= SCRIPT_OVERRIDER;
	if (want.addr)
		choice_want(choice, &want);
}

/* Whether the script has both the entry and the return probe of a function. It gets both or
 * neither, since one alone would mislead a script that pairs them. */
static bool is_one_of_pair(const struct map *moments, const struct probe *probe)
{
	return probe->code.moment != ON_INSTRUCTION &&
	       map_get(&moments[ON_ENTRY], probe->code.addr) &&
	       map_get(&moments[ON_RETURN], probe->code.addr);
}

static bool same_arguments(const struct signature *a, const struct signature *b)
{
	bool same = a && b && a->count == b->count;

	for (size_t i = 0; same && i < a->count; i++) {
		const struct location *one = &a->parameters[i].location;
		const struct location *other = &b->parameters[i].location;

		same = one->kind == LOCATION_NONE ||
		       (one->kind == other->kind && one->registers[0] == other->registers[0] &&
		        one->value == other->value);
	}
	return same;
}

/* A part of a function takes only the arguments that it needs, and returns only what is needed. */
static bool would_mislead(const struct script *script, struct image *image,
                          const struct probe *probe)
{
	const struct probe_code *code = &probe->code;

	if (!code->is_part || !code->copy_of)
		return false;
	return overrides(script, probe) || ((script->variables & 1U << VM_ARGUMENT) &&
	                                    !same_arguments(signature_at(image, code->copy_of),
	                                                    signature_at(image, code->addr)));
}

static void want_probe(struct script_instance *instance, struct choice *choice,
                       const struct probe *probe, bool is_paired)
{
	struct want want = want_of(choice, probe);

	want.all_or_none = is_paired || overrides(instance->session->script, probe);
	if (!probe->offset)
		host_warn(instance->host,
		          "there is no room for so many probes, and some are not enabled; "
		          "narrow the descriptions");
	if (!want.addr || would_mislead(instance->session->script, choice_image(choice), probe))
		return;
	choice_want(choice, &want);
	if (probe->code.note)
		host_warn(instance->host, "%s: %s", probe->names[VM_FUNCTION], probe->code.note);
	if (probe->code.has_parts) {
		/* Frames tell a function's way into its own part from a new call. */
		want.consumer = (struct consumer){CONSUMER_SCRIPT, ON_RETURN, 0};
		want.paired = true;
		choice_want(choice, &want);
	}
	if (probe->code.companion_semaphore) {
		want.semaphore = probe->code.companion_semaphore;
		want.consumer.id = 0; /* the probe at offset 0 has no clauses */
		choice_want(choice, &want);
	}
}

void planting_choose(void *context, struct choice *choice)
{
	struct script_instance *instance = context;
	struct script_probes *probes = instance->session->probes;
	struct probe_object object = {.pid = choice_pid(choice),
	                              .path = choice_path(choice),
	                              .is_program = choice_is_program(choice)};
	probe_vec found = {0};
	struct map moments[ON_INSTRUCTION + 1] = {0}; /* the probes of each, by address */

	goroutines_note_object(instance->session, choice);
	objects_forget_biases(instance->session, object.pid);
	if (!probes_may_lie_in(probes, &object) || !(object.image = choice_image(choice)))
		return;
	probes_in_object(probes, &object, &found);
	/* Consumers run in this order, so a return probe sees a result that has been replaced. */
	vec_foreach (probe, &found)
		want_overrider(instance, choice, *probe);
	vec_foreach (probe, &found)
		map_put(&moments[(*probe)->code.moment], (*probe)->code.addr, *probe);
	/* An entry is frameless, and so quicker, only if its first consumer is for the entry. */
	for (int returns = 0; returns < 2; returns++)
		vec_foreach (probe, &found)
			if (((*probe)->code.moment == ON_RETURN) == returns)
				want_probe(instance, choice, *probe,
				           is_one_of_pair(moments, *probe));
	for (size_t i = 0; i < ARRAY_SIZE(moments); i++)
		map_free(&moments[i]);
	vec_free(&found);
}

void planting_placed(void *context, const struct consumer *consumer, const struct verdict *verdict)
{
	struct script_instance *instance = context;
	const struct probe *probe =
	        verdict->engine == PROBE_NONE
	                ? probes_by_offset(instance->session->probes,
	                                   consumer->id & ~(uint32_t)(SCRIPT_CONDITIONAL |
	                                                              SCRIPT_ANY_REGISTER))
	                : NULL;

	if (!probe)
		return;
	pthread_mutex_lock(&instance->lock);
	if (!map_get(&instance->refused, consumer->id) && instance->refused.count < REFUSALS_NAMED)
		host_warn(instance->host, "%s:%s:%s:%s is not enabled: %s", probe->names[0],
		          probe->names[1], probe->names[2], probe->names[3],
		          verdict->reason ? verdict->reason : "it cannot be probed");
	map_put(&instance->refused, consumer->id, (void *)probe);
	pthread_mutex_unlock(&instance->lock);
}

void planting_report_refusals(struct script_instance *instance)
{
	if (instance->refused.count > REFUSALS_NAMED)
		printer_notice(instance->session->printer,
		               "%zu more probes were not enabled; sonde list gives the reasons",
		               instance->refused.count - REFUSALS_NAMED);
}
