/* The static probes of <sys/sdt.h>, under the providers that each object names. */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "analyses/script/machine.h"
#include "analyses/script/provider.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "stacks/frame_names.h"
#include "symbols/image.h"
#include "symbols/lookup/usdt.h"

/* A probe's `number` has the count of its arguments in its low bits. From this bit up, it has a bit
 * for each argument that is floating-point. */
#define FLOAT_BITS 8

static struct script_operand operand_of(const struct usdt_argument *argument, uint64_t probe_addr)
{
	struct script_operand operand = {.offset = argument->offset,
	                                 .kind = OPERAND_REGISTER,
	                                 .width = argument->size |
	                                          (argument->is_signed ? VM_SIGNED : 0),
	                                 .base = NO_REGISTER,
	                                 .index = NO_REGISTER};
	bool known = argument->operand != USDT_UNREADABLE;

	if (argument->operand == USDT_REGISTER && machine_vector(argument->base) >= 0) {
		operand.kind = OPERAND_VECTOR;
		operand.offset = machine_vector(argument->base);
	} else if (argument->operand == USDT_REGISTER) {
		known = machine_register(argument->base, &operand.base);
		operand.offset = 0;
		operand.shift = argument->shift;
	} else if (argument->operand == USDT_MEMORY) {
		known = machine_register(argument->base, &operand.base) &&
		        machine_register(argument->index, &operand.index);
		operand.kind =
		        argument->needs_thread_pointer ? OPERAND_THREAD_MEMORY : OPERAND_MEMORY;
		operand.scale = argument->scale;
	}
	/* An address in the object is made relative to the probe's own, since that distance is the
	 * same wherever the object is loaded. */
	if (argument->needs_bias) {
		if (operand.index == NO_REGISTER) {
			operand.index = operand.base;
			operand.scale = 1;
			operand.base = NO_REGISTER;
		}
		known = known && operand.base == NO_REGISTER &&
		        machine_register(REGISTER_PC, &operand.base);
		operand.offset -= (int64_t)probe_addr;
	}
	return known ? operand : (struct script_operand){.kind = OPERAND_UNREADABLE};
}

/* Python 3.11 reaches function-entry and function-return only in the mode of its interpreter that
 * the semaphore of its line probe turns on. Earlier versions, which lack Py_Version, need none. */
static uint64_t companion_semaphore(struct image *image, const struct usdt_probe *note)
{
	size_t count;
	const struct usdt_probe *notes = usdt_probes(image, &count);

	if (strcmp(note->provider, "python") != 0 || fnmatch("function__*", note->name, 0) != 0 ||
	    !image_lookup(image, "Py_Version"))
		return 0;
	for (size_t i = 0; i < count; i++)
		if (strcmp(notes[i].provider, "python") == 0 && strcmp(notes[i].name, "line") == 0)
			return notes[i].semaphore;
	return 0;
}

static void offer_note(struct search *search, const struct usdt_probe *note)
{
	struct image *image = search->object->image;
	struct usdt_argument arguments[USDT_ARGUMENTS_MAX];
	struct script_operand operands[USDT_ARGUMENTS_MAX] = {0};
	size_t count = usdt_parse_arguments(note, image, arguments);
	const struct code_range *range = image_range_at(image, note->addr);
	char *function =
	        range && range->symbol ? frame_name_in_image(image, note->addr) : mem_strdup("");
	char *name = usdt_dashed_name(note->name);
	struct probe probe = {.names = {note->provider, NULL, function, name},
	                      .number = count,
	                      .code = {.addr = note->addr,
	                               .semaphore = note->semaphore,
	                               .companion_semaphore = companion_semaphore(image, note),
	                               .moment = ON_INSTRUCTION,
	                               .operands = operands,
	                               .operand_count = MAX_OF(count, 1)}};

	for (size_t i = 0; i < count; i++) {
		operands[i] = operand_of(&arguments[i], note->addr);
		probe.number |= (uint64_t)arguments[i].is_float << (FLOAT_BITS + i);
	}
	function[strcspn(function, "(")] = '\0';
	if (strcmp(search->description->parts[VM_NAME], note->name) == 0 &&
	    search_matches(search, VM_FUNCTION, function))
		search_accept(search, &probe);
	else
		search_offer(search, &probe);
	free(function);
	free(name);
}

static void offer(struct search *search)
{
	size_t count;
	const struct usdt_probe *notes = usdt_probes(search->object->image, &count);
	const char *wanted = search->description->parts[VM_NAME];

	/* These probes fire in the daemon, so there is no need to read every object's symbols for
	 * them. */
	if (!*search->description->parts[VM_PROVIDER] &&
	    (strcmp(wanted, "BEGIN") == 0 || strcmp(wanted, "END") == 0 ||
	     strcmp(wanted, "ERROR") == 0 || starts_with(wanted, "tick-") ||
	     starts_with(wanted, "profile-")))
		return;
	for (size_t i = 0; i < count; i++)
		if (search_matches_provider(search, notes[i].provider))
			offer_note(search, &notes[i]);
}

static bool argument(const struct probe *probe, uint64_t index, struct script_argument *out,
                     struct error *err)
{
	unsigned count = probe->number % (1 << FLOAT_BITS);
	const char *reader = "__argument";

	if (index >= count)
		return error_set(err, "it has %u arguments", count);
	if (probe->number >> (FLOAT_BITS + index) & 1)
		reader = VM_WIDTH_SIZE(probe->code.operands[index].width) == 4
		                 ? "__float_argument"
		                 : "__double_argument";
	snprintf(out->expression, sizeof(out->expression), "%s(%" PRIu64 ")", reader, index);
	return true;
}

bool usdt_has_provider(const probe_object_vec *objects, const char *glob)
{
	vec_foreach (object, objects) {
		size_t count;
		const struct usdt_probe *notes = usdt_probes(object->image, &count);

		for (size_t i = 0; i < count; i++)
			if (fnmatch(glob, notes[i].provider, 0) == 0)
				return true;
	}
	return false;
}

static const char *explain(const struct search *search, const probe_object_vec *objects,
                           struct error *err)
{
	if (!usdt_has_provider(objects, search->description->parts[VM_PROVIDER]))
		error_append(err, "; the target has no such provider: -l lists those that it has, "
		                  "and with -Z sonde waits for a library to bring it");
	return NULL;
}

const struct provider usdt_provider = {
        .offer_in_object = offer, .argument = argument, .explain = explain};
