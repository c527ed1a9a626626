/* pid: the entry and return of each function, each of its instructions, and lines. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "analyses/script/machine.h"
#include "analyses/script/probes_private.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/mem.h"
#include "breakpoints/plan/survey.h"
#include "breakpoints/regions/matching.h"
#include "symbols/demangle.h"
#include "symbols/dwarf/signature.h"
#include "symbols/image.h"
#include "symbols/lookup/lines.h"
#include "symbols/lookup/pattern.h"

static const struct script_operand return_operands[] = {{.kind = OPERAND_OFFSET},
                                                        {.kind = OPERAND_RESULT}};

/* D escapes the colons of a C++ name, and a pattern does not. */
static struct pattern *function_pattern(const struct script_description *description)
{
	const char *glob = description->parts[VM_FUNCTION];
	char *text = mem_printf("*:%s", *glob ? glob : "*"), *out = text;

	for (const char *at = text; *at; at++)
		if (at[0] != '\\' || at[1] != ':')
			*out++ = *at;
	*out = '\0';
	struct pattern *pattern = pattern_parse(text, NULL);

	free(text);
	return pattern;
}

static bool parse_offset(const char *name, uint64_t *offset)
{
	char *end;

	*offset = strtoull(name, &end, 16);
	return isxdigit((unsigned char)*name) && !*end;
}

/* Whether the description asks for instructions. With a blank name it does only if it names a
 * function. Otherwise the name must look like a glob on hex digits. */
static bool wants_offsets(const struct script_description *description)
{
	const char *name = description->parts[VM_NAME], *function = description->parts[VM_FUNCTION];

	if (!*name || strcmp(name, "*") == 0)
		return function[strspn(function, "*")];
	return !name[strspn(name, "0123456789abcdefABCDEFx*?[]-!")];
}

static void offer_instructions(struct search *search, struct survey *survey, const char *function,
                               uint64_t addr, uint64_t origin, bool is_named)
{
	survey_instruction_vec instructions = {0};
	uint64_t wanted;
	bool exact = parse_offset(search->description->parts[VM_NAME], &wanted);

	survey_instructions(survey, addr, &instructions);
	vec_foreach (each, &instructions) {
		char name[24];

		snprintf(name, sizeof(name), "%" PRIx64, each->addr - origin);
		if (each->can_probe && each->addr >= origin &&
		    (exact ? each->addr - origin == wanted : search_matches(search, VM_NAME, name)))
			search_accept(search, &(struct probe){.names = {NULL, NULL, function, name},
			                                      .code = {.addr = each->addr,
			                                               .moment = ON_INSTRUCTION,
			                                               .is_named = is_named}});
	}
	vec_free(&instructions);
}

/* A Go program may also hold C and assembly, which have conventions of their own. */
static bool has_go_convention(struct image *image, const char *name)
{
	return image_is_go(image) && strchr(name, '.') && !strstr(name, ".abi0");
}

static void offer_function(struct search *search, const struct match *match)
{
	struct probe probe = {.names = {NULL, NULL, match->name, "entry"},
	                      .code = {.addr = match->addr,
	                               .moment = ON_ENTRY,
	                               .is_ifunc = match->is_ifunc,
	                               .copy_of = match->copy_of,
	                               .is_part = match->is_part,
	                               .has_parts = match->has_parts,
	                               .note = match->is_exact ? match->note : NULL,
	                               .is_named = match->is_exact}};
	struct script_operand go_operands[GO_ARGUMENT_REGISTER_COUNT];

	if (has_go_convention(search->object->image, match->name)) {
		for (size_t i = 0; i < ARRAY_SIZE(go_operands); i++) {
			go_operands[i] = (struct script_operand){.kind = OPERAND_REGISTER,
			                                         .index = NO_REGISTER};
			machine_register(go_argument_registers[i], &go_operands[i].base);
		}
		probe.code.operands = go_operands;
		probe.code.operand_count = ARRAY_SIZE(go_operands);
	}
	if (search_matches(search, VM_NAME, "entry"))
		search_accept(search, &probe);
	probe.names[VM_NAME] = "return";
	probe.code.moment = ON_RETURN;
	probe.code.operands = return_operands;
	probe.code.operand_count = ARRAY_SIZE(return_operands);
	if (search_matches(search, VM_NAME, "return"))
		search_accept(search, &probe);
}

/* The function "-" takes an address in the object for its name. */
static void offer_address(struct search *search)
{
	struct image *image = search->object->image;
	uint64_t addr;
	const struct code_range *range = parse_offset(search->description->parts[VM_NAME], &addr)
	                                         ? image_range_at(image, addr)
	                                         : NULL;

	if (!range)
		return;
	struct survey *survey = survey_open(image);

	offer_instructions(search, survey, "-", range->addr, 0, true);
	survey_close(survey);
}

/* Whether one of the target's objects has a function of the whole name. */
static bool is_whole_name(const struct search *search, const struct pattern *pattern)
{
	struct map *known = &search->probes->whole_names;
	bool *is_whole = map_get(known, search->description->number);

	if (is_whole)
		return *is_whole;
	is_whole = map_obtain(known, search->description->number, sizeof(*is_whole));
	vec_foreach (object, &search->probes->targets->objects)
		*is_whole = *is_whole ||
		            (module_matches(search->description->parts[VM_MODULE], object) &&
		             pattern_has_whole_match(pattern, object->image));
	return *is_whole;
}

/* Lines are written as parse.c:120, which D takes for a function and a name; or else as the
 * function parse.c\:120-140, which has an entry and a return. NULL if the description names no
 * lines. */
static struct pattern *lines_pattern(const struct script_description *description,
                                     bool *has_moments)
{
	struct pattern *function = function_pattern(description);

	*has_moments = function && pattern_wants_lines_in(function, "") &&
	               strchr(pattern_function(function), ':');
	char *text = !function      ? NULL
	             : *has_moments ? mem_strdup(pattern_function(function))
	                            : mem_printf("%s:%s", pattern_function(function),
	                                         description->parts[VM_NAME]);
	struct pattern *lines = text && strchr(description->parts[VM_FUNCTION], '.')
	                                ? pattern_parse(text, NULL)
	                                : NULL;

	free(text);
	pattern_free(function);
	if (lines && pattern_wants_lines_in(lines, ""))
		return lines;
	pattern_free(lines);
	return NULL;
}

/* The caller frees it. NULL if there is nothing to say. */
static char *note_on(const struct region *region)
{
	const char *doubt = region->why_inexact;

	if (region->is_inlined)
		return mem_printf("it exists only inlined, so arg0 to arg9 are not its own%s%s",
		                  doubt ? "; it may fire more or less often than the source says: "
		                        : "",
		                  doubt ?: "");
	return doubt ? mem_printf("a line may fire more or less often than the source says: %s",
	                          doubt)
	             : NULL;
}

static void offer_region(struct search *search, const struct region_match *found, bool has_moments)
{
	const char *const *parts = search->description->parts;
	const struct region *region = found->region;
	char *note = note_on(region);

	vec_foreach (edge, &region->probes) {
		bool enters = edge->action == REGION_COUNT || edge->action == REGION_ENTER;
		struct probe probe = {.names = {NULL, NULL, parts[VM_FUNCTION], parts[VM_NAME]},
		                      .code = {.addr = edge->addr,
		                               .moment = ON_INSTRUCTION,
		                               .edge = *edge,
		                               .note = note,
		                               .is_named = true}};

		probe.code.edge.slot = (uint16_t)(edge - region->probes.items);
		if (has_moments) {
			probe.names[VM_FUNCTION] = found->match.name;
			probe.names[VM_NAME] = enters ? "entry" : "return";
		}
		if ((enters ||
		     (has_moments && !region->untimed && edge->action != REGION_ABANDON)) &&
		    search_matches(search, VM_NAME, probe.names[VM_NAME]))
			search_accept(search, &probe);
	}
	free(note);
}

/* False if the description names no lines. */
static bool offer_lines(struct search *search)
{
	bool has_moments;
	struct pattern *pattern = lines_pattern(search->description, &has_moments);
	region_match_vec matches = {0};

	if (!pattern)
		return false;
	region_pattern_match(pattern, search->object->image, search->object->path, COPIES_NONE,
	                     &matches);
	vec_foreach (found, &matches)
		if (found->region)
			offer_region(search, found, has_moments);
	region_matches_free(&matches);
	pattern_free(pattern);
	return true;
}

/* Looking for them reads much DWARF, so a library is searched only if the description names it. */
static void match_only_inlined(const struct script_description *description,
                               const struct pattern *pattern, const struct probe_object *object,
                               region_match_vec *out)
{
	const char *module = description->parts[VM_MODULE];

	if (pattern && *description->parts[VM_PROVIDER] &&
	    (object->is_program || module[strspn(module, "*")]))
		region_pattern_match(pattern, object->image, object->path, COPIES_IF_ONLY, out);
}

static void offer_only_inlined(struct search *search, const struct pattern *pattern)
{
	region_match_vec matches = {0};

	match_only_inlined(search->description, pattern, search->object, &matches);
	vec_foreach (found, &matches)
		if (found->region && found->region->is_inlined)
			offer_region(search, found, true);
	region_matches_free(&matches);
}

static void offer(struct search *search)
{
	const struct script_description *description = search->description;
	match_vec matches = {0};

	if (search->suggesting || (!*description->parts[VM_PROVIDER] && !search->listing))
		return;
	if (strcmp(description->parts[VM_FUNCTION], "-") == 0) {
		offer_address(search);
		return;
	}
	struct pattern *pattern = function_pattern(description);

	if (pattern)
		pattern_match(pattern, search->object->image, &matches);
	if (matches.count && matches.items[0].is_partial && is_whole_name(search, pattern))
		matches_drop_partial(&matches);
	struct survey *survey =
	        matches.count && *description->parts[VM_PROVIDER] && wants_offsets(description)
	                ? survey_open(search->object->image)
	                : NULL;

	vec_foreach (match, &matches) {
		offer_function(search, match);
		if (!survey || match->is_ifunc)
			continue;
		/* An offset means something in one copy only. */
		char *name = match->copy_of ? demangle(match->raw) : mem_strdup(match->name);

		offer_instructions(search, survey, name, match->addr, match->addr, match->is_exact);
		free(name);
	}
	if (survey)
		survey_close(survey);
	if (!matches.count && !offer_lines(search))
		offer_only_inlined(search, pattern);
	matches_free(&matches);
	if (pattern)
		pattern_free(pattern);
}

/* The number under which the agent finds an argument: the registers, then the stack's words. */
static bool find_slot(const struct location *location, unsigned *slot)
{
	if (location->is_indirect)
		return false;
	if (location->kind == LOCATION_REGISTERS && machine_vector(location->registers[0]) >= 0) {
		*slot = SCRIPT_VECTOR_SLOT + (unsigned)machine_vector(location->registers[0]);
		return true;
	}
	if (location->kind == LOCATION_STACK) {
		*slot = ARGUMENT_REGISTER_COUNT + (unsigned)(location->value / 8 - 1);
		return location->value % 8 == 0;
	}
	for (*slot = 0; location->kind == LOCATION_REGISTERS && *slot < ARGUMENT_REGISTER_COUNT;
	     ++*slot)
		if (argument_registers[*slot] == location->registers[0])
			return true;
	return false;
}

static bool argument(const struct probe *probe, uint64_t index, struct script_argument *out,
                     struct error *err)
{
	bool returns = probe->code.moment == ON_RETURN;

	if (probe->code.moment == ON_INSTRUCTION)
		return error_set(err, "%s has no arguments; use uregs[]",
		                 probe->code.edge.action ? "a line or an inlined copy"
		                                         : "an instruction");
	if (has_go_convention(probe->code.image, probe->names[VM_FUNCTION]))
		return error_set(err,
		                 "a Go function's arguments have no types here; use arg0 to arg8");
	if (returns && !index) {
		strcpy(out->expression, "(int)arg0");
		return true;
	}
	const struct signature *signature =
	        probe->code.is_ifunc ? NULL : signature_at(probe->code.image, probe->code.addr);

	if (!signature)
		return error_set(
		        err, "it has no debug information; build it with -g, or use arg0 to arg9");
	if (returns) {
		if (index != 1 || signature->result.type->kind == TYPE_VOID)
			return error_set(err, "it has no such value");
		out->type = signature->result.type;
		out->slot = out->type->kind == TYPE_FLOAT ? SCRIPT_VECTOR_SLOT : 1;
		return signature->result.location.kind != LOCATION_NONE ||
		       error_set(err,
		                 "the result may be optimised away, or is not one word; arg1 is "
		                 "the register that would hold it");
	}
	if (index >= signature->count)
		return error_set(err, "it has %zu argument%s", signature->count,
		                 signature->count == 1 ? "" : "s");
	const struct parameter *parameter = &signature->parameters[index];

	if (parameter->location.kind == LOCATION_CONSTANT && parameter->type->kind != TYPE_FLOAT) {
		snprintf(out->expression, sizeof(out->expression), "%" PRId64,
		         parameter->location.value);
		return true;
	}
	if (!find_slot(&parameter->location, &out->slot))
		return error_set(err, "%s is optimised away, or is not passed as one word",
		                 parameter->name);
	if (parameter->location.is_widened)
		snprintf(out->expression, sizeof(out->expression), "__double_argument(%u)",
		         out->slot);
	else
		out->type = parameter->type;
	return true;
}

/* An override at the entry is matched with its return by thread and stack pointer, and in Go both
 * may change during the call. */
static bool can_override(const struct probe *probe)
{
	return probe->code.moment == ON_RETURN ||
	       (probe->code.moment == ON_ENTRY &&
	        !has_go_convention(probe->code.image, probe->names[VM_FUNCTION]));
}

static void explain_lines(const struct pattern *lines, bool has_moments,
                          struct image *const *images, size_t count, struct error *err)
{
	region_match_vec matches = {0};
	struct error why;

	for (size_t i = 0; i < count && has_moments; i++)
		region_pattern_match(lines, images[i], image_path(images[i]), COPIES_NONE,
		                     &matches);
	if (matches.count)
		error_append(err, "; its name must be entry or, for a range that sonde time can "
		                  "time, return");
	else if (pattern_explain_lines(lines, images, count, &why))
		error_append(err, ": %s", why.message);
	region_matches_free(&matches);
}

static const char *explain(const struct search *search, const probe_object_vec *objects,
                           struct error *err)
{
	const char *const *parts = search->description->parts;
	struct pattern *pattern = function_pattern(search->description);
	VEC(struct image *) images = {0};
	match_vec matches = {0};
	region_match_vec inlined = {0};
	const char *tag = "D_PROC_FUNC";
	bool has_moments;
	struct pattern *lines = lines_pattern(search->description, &has_moments);
	struct error why;
	uint64_t offset;

	vec_foreach (object, objects) {
		if (pattern && module_matches(parts[VM_MODULE], object)) {
			vec_push(&images, object->image);
			pattern_match(pattern, object->image, &matches);
			if (!matches.count && !lines)
				match_only_inlined(search->description, pattern, object, &inlined);
		}
	}
	if (matches.count || strcmp(parts[VM_FUNCTION], "-") == 0) {
		tag = parse_offset(parts[VM_NAME], &offset) ? "D_PROC_OFF" : "D_PROC_NAME";
		error_append(
		        err,
		        "; its name must be entry, return, or the offset in hex of an instruction "
		        "that can be probed, as -l lists them");
	} else if (inlined.count) {
		tag = "D_PROC_NAME";
		error_append(err,
		             "; it exists only inlined, so its name must be entry or, if sonde "
		             "time can time it, return");
	} else if (lines) {
		explain_lines(lines, has_moments, images.items, images.count, err);
	} else if (pattern) {
		struct pattern *plain = pattern_parse(pattern_function(pattern), NULL);

		pattern_explain_miss(plain ? plain : pattern, images.items, images.count, &why);
		error_append(err, ": %s (for a library that is loaded later, add -Z)", why.message);
		if (plain)
			pattern_free(plain);
	}
	if (pattern)
		pattern_free(pattern);
	pattern_free(lines);
	region_matches_free(&inlined);
	matches_free(&matches);
	vec_free(&images);
	return tag;
}

const struct provider pid_provider = {.name = "pid",
                                      .offer_in_object = offer,
                                      .argument = argument,
                                      .can_override = can_override,
                                      .explain = explain};
