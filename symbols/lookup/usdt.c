#include "symbols/lookup/usdt.h"

#include "base/mem.h"
#include "symbols/image_private.h"

enum {
	STAPSDT_NOTE = 3
};

static bool parse_note(struct image *img, const struct elf_note *note, struct usdt_probe *probe)
{
	struct cursor fields = cursor_over(note->data, note->size, 0);
	uint64_t base, size;

	probe->addr = cursor_uint(&fields, 8);
	uint64_t noted_base = cursor_uint(&fields, 8);

	probe->semaphore = cursor_uint(&fields, 8);
	probe->provider = cursor_string(&fields);
	probe->name = cursor_string(&fields);
	probe->operands = cursor_string(&fields);
	/* A tool that moves a linked file's sections leaves the notes as they were. */
	if (noted_base && image_section(img, ".stapsdt.base", &base, &size)) {
		probe->addr += base - noted_base;
		probe->semaphore += probe->semaphore ? base - noted_base : 0;
	}
	return !fields.failed && image_is_code(img, probe->addr);
}

static void read_probes(struct image *img)
{
	const struct elf_file *file = img->file->section_count ? img->file : image_debug_file(img);
	const Elf64_Shdr *section = file ? elf_file_section(file, ".note.stapsdt") : NULL;
	VEC(struct usdt_probe) probes = {0};
	struct usdt_probe probe;
	struct elf_note note;

	if (!section)
		return;
	struct cursor notes = cursor_over(image_keep(img, elf_file_read_section(file, section)),
	                                  section->sh_size, 0);

	while (elf_note_next(&notes, 4, &note))
		if (note.type == STAPSDT_NOTE && !strcmp(note.owner, "stapsdt") &&
		    parse_note(img, &note, &probe))
			vec_push(&probes, probe);
	img->usdt = image_keep(img, probes.items);
	img->usdt_count = probes.count;
}

const struct usdt_probe *usdt_probes(struct image *img, size_t *count)
{
	image_need(img, INDEX_USDT, read_probes);
	*count = img->usdt_count;
	return img->usdt;
}

char *usdt_dashed_name(const char *name)
{
	char *dashed = mem_strdup(name);

	for (char *at = dashed; (at = strstr(at, "__"));) {
		*at++ = '-';
		memmove(at, at + 1, strlen(at));
	}
	return dashed;
}
