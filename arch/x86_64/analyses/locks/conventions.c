/* Where the function of a program's own lock has its first argument, and who calls it. */
#include "analyses/locks/private.h"

#include <string.h>

#include "agent/registers.h"
#include "base/strings.h"
#include "symbols/dwarf/signature.h"
#include "symbols/image.h"

enum {
	/* A larger result is written where a hidden first argument says. */
	LARGEST_IN_REGISTERS = 16,
};

static const char *name_at(struct image *img, uint64_t addr)
{
	const struct code_range *range = image_range_at(img, addr);

	return range && range->symbol ? range->symbol->name : "";
}

/* Go has passed arguments in registers since 1.17, except to functions in assembly. */
static struct lock_convention go_convention(struct image *img, uint64_t addr)
{
	enum go_origin origin = image_go_origin(img, addr);
	const char *name = name_at(img, addr);
	bool has_registers = origin != GO_UNSTATED || image_lookup(img, "runtime.spillArgs") ||
	                     image_lookup(img, "runtime.spillArgs.abi0");
	bool uses_stack = !has_registers || origin == GO_ASSEMBLY || strstr(name, ".abi0");
	struct lock_convention convention = {.place = uses_stack ? PLACE_STACK
	                                                         : PLACE_REGISTER + X86_RAX};

	/* The runtime's own locks are held by threads, some of which have no goroutine. */
	if (!starts_with(name, "runtime."))
		convention.caller = uses_stack ? CALLER_GOROUTINE_IN_TLS : CALLER_GOROUTINE;
	return convention;
}

/* PLACE_USUAL if it is not one that the agent can read. */
static unsigned place_of(const struct location *location)
{
	uint64_t word = (uint64_t)location->value / sizeof(uint64_t) - 1;

	if ((location->kind == LOCATION_REGISTERS || location->kind == LOCATION_PARTS) &&
	    location->registers[0] < DWARF_RIP)
		return PLACE_REGISTER + register_from_dwarf(location->registers[0]);
	if (location->kind == LOCATION_STACK && word < PLACES - PLACE_STACK)
		return PLACE_STACK + (unsigned)word;
	return PLACE_USUAL;
}

bool locks_find_convention(struct image *img, uint64_t addr, struct lock_convention *out)
{
	const struct signature *signature = signature_at(img, addr);
	const char *name = name_at(img, addr);
	bool is_go = image_go_origin(img, addr) != GO_NONE;
	bool is_rearranged = strstr(name, ".constprop.") || strstr(name, ".isra.");

	*out = is_go ? go_convention(img, addr) : (struct lock_convention){0};
	if (!signature || out->caller == CALLER_GOROUTINE_IN_TLS)
		return !is_rearranged;
	/* Go hands a generic function its types in an argument that the source does not have. */
	size_t first = signature->count && strcmp(signature->parameters[0].name, ".dict") == 0;

	if (first == signature->count) {
		out->place = PLACE_NONE;
		return true;
	}
	unsigned stated = place_of(&signature->parameters[first].location);

	if (stated != PLACE_USUAL)
		out->place = stated;
	else if (!is_go && signature->result.type->size > LARGEST_IN_REGISTERS)
		out->place = PLACE_REGISTER + X86_RSI;
	if (out->place == PLACE_REGISTER + X86_RDI)
		out->place = PLACE_USUAL;
	return stated != PLACE_USUAL || !is_rearranged;
}

bool locks_is_abi_wrapper(struct image *img, uint64_t addr, uint64_t other)
{
	const char *name = name_at(img, addr), *other_name = name_at(img, other);
	const char *suffix = strstr(name, ".abi0"), *other_suffix = strstr(other_name, ".abi0");
	size_t length = suffix ? (size_t)(suffix - name) : strlen(name);

	if (addr == other || image_go_origin(img, addr) == GO_NONE ||
	    image_go_origin(img, addr) == GO_ASSEMBLY || strncmp(name, other_name, length) != 0 ||
	    (other_name[length] && other_name + length != other_suffix))
		return false;
	return suffix || image_go_origin(img, other) == GO_ASSEMBLY;
}
