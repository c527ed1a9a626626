#include "breakpoints/code/code_private.h"

#include <string.h>

#include "base/macros.h"
#include "base/mem.h"

struct code *code_open(struct image *img)
{
	struct code *code = mem_zalloc(sizeof(*code));

	code->img = image_retain(img);
	return code;
}

static void free_body(struct body *body)
{
	if (!body)
		return;
	vec_free(&body->steps);
	vec_free(&body->paddings);
	vec_free(&body->exits);
	free(body);
}

void code_close(struct code *code)
{
	if (!code)
		return;
	for (size_t i = 0; i < code->range_count; i++)
		free_body(code->bodies[i]);
	vec_foreach (stray, &code->strays)
		free_body(stray->body);
	vec_free(&code->strays);
	vec_free(&code->references);
	vec_free(&code->tables);
	vec_free(&code->pinned);
	vec_free(&code->rseq_starts);
	map_free(&code->known_traps.sites);
	map_free(&code->known_traps.exits);
	free(code->bodies);
	free(code->buckets);
	image_close(code->img);
	free(code);
}

struct image *code_image(const struct code *code)
{
	return code->img;
}

struct known_traps *code_known_traps(struct code *code)
{
	return &code->known_traps;
}

const struct code_range *code_range_after(const struct code *code, uint64_t addr)
{
	const struct code_range *before =
	        vec_search(code->ranges, code->range_count, sizeof(*before),
	                   offsetof(struct code_range, addr), addr);
	size_t index = before ? (size_t)(before - code->ranges) + 1 : 0;

	return index < code->range_count ? &code->ranges[index] : NULL;
}

static size_t strays_up_to(const struct code *code, uint64_t addr)
{
	const struct stray *before = vec_floor(&code->strays, addr, addr);

	return before ? (size_t)(before - code->strays.items) + 1 : 0;
}

uint64_t code_next_unit(const struct code *code, uint64_t addr)
{
	const struct code_range *range = code_range_after(code, addr - 1);
	uint64_t next = range ? MIN_OF(range->addr, code->bounds.end) : code->bounds.end;
	size_t stray = strays_up_to(code, addr - 1);

	return stray < code->strays.count ? MIN_OF(next, code->strays.items[stray].addr) : next;
}

uint64_t code_skip_padding(struct code *code, uint64_t addr)
{
	uint64_t limit = MIN_OF(code_next_unit(code, addr), addr + 4096);
	struct instruction instruction;

	while (addr < limit && instruction_decode_in(code->img, addr, &instruction) &&
	       instruction.is_padding && instruction.size <= limit - addr)
		addr += instruction.size;
	return addr;
}

static struct body *list_body(struct code *code, uint64_t addr, uint64_t size)
{
	struct body *body = mem_zalloc(sizeof(*body));
	size_t available;

	body->unit = (struct unit){.addr = addr, .size = size};
	body->bytes = image_bytes(code->img, addr, &available);
	if (!body->bytes || size > available || addr < code->bounds.start ||
	    body_end(body) > code->bounds.end)
		body->unit.problem = "its code cannot be read from the file";
	else if (size > LARGEST_UNIT)
		body->unit.problem = "it is larger than 16 MB";
	else if (!size)
		body->unit.problem = "it does not start with an instruction";
	else
		listing_make(body, &(address_vec){0});
	return body;
}

struct body *code_listed_range(struct code *code, const struct code_range *range)
{
	struct body **body = &code->bodies[range - code->ranges];

	if (!*body) {
		*body = list_body(code, range->addr, range->size);
		(*body)->range = range;
	}
	return *body;
}

/* The unit at an address that no range covers. With a size of 0, it reaches as far as its code
 * does. */
static struct body *stray_at(struct code *code, uint64_t addr, uint64_t size)
{
	size_t index = strays_up_to(code, addr);
	struct body *body = index ? code->strays.items[index - 1].body : NULL;

	if (body && (body->unit.addr == addr || body_holds(body, addr)))
		return body;
	body = list_body(code, addr, size ? size : listing_stray_size(code, addr));
	vec_reserve(&code->strays, code->strays.count + 1);
	struct stray *place = &code->strays.items[index];

	memmove(place + 1, place, (code->strays.count++ - index) * sizeof(*place));
	*place = (struct stray){addr, body};
	return body;
}

static struct body *find_body(struct code *code, const struct code_range *range, uint64_t addr)
{
	struct instruction jump;

	if (!range)
		return stray_at(code, addr, 0);
	if (!range->is_plt)
		return code_listed_range(code, range);
	return exits_plt_jump(code, addr, &jump) ? stray_at(code, jump.addr, jump.size) : NULL;
}

const struct unit *code_unit_at(struct code *code, uint64_t addr)
{
	const struct code_range *range = image_range_at(code->img, addr);

	if (!image_is_code(code->img, addr))
		return NULL;
	if (!code->is_scanned) {
		code->ranges = image_ranges(code->img, &code->range_count);
		code->bodies = mem_array(code->range_count + 1, sizeof(struct body *));
		image_code_bounds(code->img, &code->bounds.start, &code->bounds.end);
		references_scan(code);
		code->is_scanned = true;
	}
	if (addr < code->bounds.start || addr >= code->bounds.end)
		return NULL;
	struct body *body = find_body(code, range, addr);

	if (!body)
		return NULL;
	if (!body->is_analysed && !body->unit.problem) {
		flow_analyse(code, body);
		if (!body->unit.problem)
			exits_find(code, body);
		body->unit.on_goroutine = go_on_goroutine(code, body);
	}
	body->is_analysed = true;
	return &body->unit;
}

void code_add_way_in(struct code *code, uint64_t addr)
{
	const struct unit *unit = code_unit_at(code, addr);
	struct step *step = unit ? listing_step_at(body_of(unit), addr) : NULL;

	if (!step || (step->flags & STEP_WAY_IN))
		return;
	step->flags |= STEP_WAY_IN;
	code->added_ways_in++;
}

size_t code_revision(const struct code *code)
{
	return code->known_traps.sites.count + code->known_traps.exits.count + code->added_ways_in;
}

bool code_find_callers(struct code *code, uint64_t addr, address_vec *out)
{
	size_t count;
	const struct relocation *relocations = image_relocations(code->img, &count);

	for (size_t i = 0; i < count; i++)
		if (relocations[i].symbol_addr == addr)
			return false;
	if (!code_unit_at(code, addr))
		return false;
	for (size_t i = 0; i < code->range_count; i++) {
		const struct body *body =
		        code->ranges[i].is_plt ? NULL : code_listed_range(code, &code->ranges[i]);

		if (!body)
			continue;
		vec_foreach (step, &body->steps) {
			if (step->target != addr || step->kind == INSTRUCTION_PLAIN)
				continue;
			if (step->kind != INSTRUCTION_CALL && step->kind != INSTRUCTION_JUMP)
				return false;
			vec_push(out, step_addr(body, step));
		}
	}
	return out->count;
}
