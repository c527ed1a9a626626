#include "engine/tasks/lazy_binding.h"

#include <elf.h>
#include <string.h>

#include "breakpoints/patch/patch_set.h"
#include "symbols/image.h"

enum {
	RESOLVER_SLOT = 2 /* of the GOT: where a lazy PLT entry goes */
};

/* A PLT entry that is not bound yet pushes its number, and ends up in the loader's resolver. */
uint64_t lazy_resolver(const struct patch_set *patch_set, const struct object *object,
                       uint64_t addr)
{
	static const uint8_t endbr[] = {0xf3, 0x0f, 0x1e, 0xfa}, push = 0x68;
	size_t available;
	const uint8_t *bytes = image_bytes(object->image, addr, &available);
	uint64_t table, size, resolver = 0;

	if (bytes && available > sizeof(endbr) &&
	    bytes[memcmp(bytes, endbr, sizeof(endbr)) ? 0 : sizeof(endbr)] == push &&
	    image_section(object->image, ".got.plt", &table, &size))
		memory_read(&patch_set->memory,
		            object->bias + table + RESOLVER_SLOT * sizeof(resolver), &resolver,
		            sizeof(resolver));
	return resolver;
}

/* Until it is bound, an entry's slot leads back to the entry. */
const char *lazy_symbol(const struct object *object, uint64_t addr)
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
