/* The dynamic section and the tables that it leads to. These need no section table, so they work
 * for an image that was read from memory. */
#include "symbols/image_private.h"

static uint64_t tag_value(const struct image *img, int64_t tag)
{
	const struct dynamic *dynamic = &img->dynamic;

	for (size_t i = 0; i < dynamic->entry_count && dynamic->entries[i].d_tag != DT_NULL; i++)
		if (dynamic->entries[i].d_tag == tag)
			return dynamic->entries[i].d_un.d_val;
	return 0;
}

/* Some loaders relocate some of these addresses in place, and others do not. */
static uint64_t tag_address(const struct image *img, int64_t tag)
{
	uint64_t addr = tag_value(img, tag);

	return addr && !image_segment_at(img, addr) ? addr - img->applied_bias : addr;
}

static void *copy_table(const struct image *img, int64_t tag, uint64_t size)
{
	uint64_t addr = tag_address(img, tag);

	return addr ? image_copy(img, addr, size) : NULL;
}

/* A GNU hash table has no count. The last symbol is at the end of the chain that starts last. */
static uint64_t count_by_gnu_hash(struct cursor table)
{
	uint64_t buckets = cursor_uint(&table, 4), first = cursor_uint(&table, 4);
	uint64_t filter_words = cursor_uint(&table, 4), last = 0;

	cursor_take(&table, 4 + 8 * filter_words);
	for (uint64_t i = 0; i < buckets && !table.failed; i++) {
		uint64_t start = cursor_uint(&table, 4);

		if (start > last)
			last = start;
	}
	if (last < first)
		return first;
	cursor_take(&table, 4 * (last - first));
	while (!table.failed && !(cursor_uint(&table, 4) & 1))
		last++;
	return table.failed ? 0 : last + 1;
}

static uint64_t count_symbols(struct image *img)
{
	const Elf64_Shdr *section = elf_file_section_of_type(img->file, SHT_DYNSYM);

	if (section)
		return section->sh_size / sizeof(Elf64_Sym);
	if (tag_value(img, DT_HASH)) {
		struct cursor table = image_cursor(img, tag_address(img, DT_HASH) + 4);

		return cursor_uint(&table, 4);
	}
	if (tag_value(img, DT_GNU_HASH))
		return count_by_gnu_hash(image_cursor(img, tag_address(img, DT_GNU_HASH)));
	return 0;
}

static void read_dynamic(struct image *img)
{
	const Elf64_Phdr *program = elf_file_program(img->file, PT_DYNAMIC);
	struct dynamic *dynamic = &img->dynamic;

	if (program)
		dynamic->entries =
		        image_keep(img, image_copy(img, program->p_vaddr, program->p_filesz));
	if (!program || !dynamic->entries)
		return;
	dynamic->entry_count = program->p_filesz / sizeof(Elf64_Dyn);
	uint64_t count = count_symbols(img);

	dynamic->strings_size = tag_value(img, DT_STRSZ);
	dynamic->strings = image_keep(img, copy_table(img, DT_STRTAB, dynamic->strings_size));
	dynamic->symbols = image_keep(img, copy_table(img, DT_SYMTAB, count * sizeof(Elf64_Sym)));
	dynamic->versions = image_keep(img, copy_table(img, DT_VERSYM, count * sizeof(Elf64_Half)));
	if (dynamic->strings && dynamic->symbols)
		dynamic->symbol_count = count;
}

const struct dynamic *image_dynamic(struct image *img)
{
	image_need(img, INDEX_DYNAMIC, read_dynamic);
	return &img->dynamic;
}

static const char *symbol_name(const struct dynamic *dynamic, uint64_t index)
{
	if (!index || index >= dynamic->symbol_count ||
	    dynamic->symbols[index].st_name >= dynamic->strings_size)
		return NULL;
	return dynamic->strings + dynamic->symbols[index].st_name;
}

static uint64_t symbol_addr(const struct dynamic *dynamic, uint64_t index)
{
	if (index >= dynamic->symbol_count || dynamic->symbols[index].st_shndx == SHN_UNDEF ||
	    ELF64_ST_TYPE(dynamic->symbols[index].st_info) == STT_TLS)
		return 0;
	return dynamic->symbols[index].st_value;
}

/* Frees table, which may be NULL. */
static void add_relocations(struct image *img, Elf64_Rela *table, uint64_t size)
{
	for (size_t i = 0; table && i < size / sizeof(*table); i++)
		vec_push(&img->relocations,
		         (struct relocation){
		                 table[i].r_offset, ELF64_R_TYPE(table[i].r_info),
		                 table[i].r_addend,
		                 symbol_name(&img->dynamic, ELF64_R_SYM(table[i].r_info)),
		                 symbol_addr(&img->dynamic, ELF64_R_SYM(table[i].r_info))});
	free(table);
}

static void add_relative(struct image *img, uint64_t addr)
{
	struct cursor word = image_cursor(img, addr);
	uint64_t addend = cursor_uint(&word, 8) - img->applied_bias;

	if (!word.failed)
		vec_push(&img->relocations, (struct relocation){addr, machine_relative_relocation,
		                                                (int64_t)addend, NULL, 0});
}

/* An even entry is an address, and an odd one is a bitmap of the 63 words that come next. */
static void add_packed_relocations(struct image *img)
{
	uint64_t size = tag_value(img, DT_RELRSZ), next = 0;
	uint64_t *table = copy_table(img, DT_RELR, size);

	for (size_t i = 0; table && i < size / sizeof(*table); i++) {
		if (!(table[i] & 1)) {
			add_relative(img, table[i]);
			next = table[i] + 8;
			continue;
		}
		for (unsigned bit = 1; bit < 64; bit++, next += 8)
			if (table[i] >> bit & 1)
				add_relative(img, next);
	}
	free(table);
}

static void read_relocations(struct image *img)
{
	if (!image_dynamic(img)->entry_count) {
		/* A static program applies its ifuncs' relocations itself. */
		const Elf64_Shdr *section = elf_file_section_of_type(img->file, SHT_RELA);

		if (section && (section->sh_flags & SHF_ALLOC))
			add_relocations(img, elf_file_read_section(img->file, section),
			                section->sh_size);
		return;
	}
	uint64_t size = tag_value(img, DT_RELASZ), plt_size = tag_value(img, DT_PLTRELSZ);

	add_relocations(img, copy_table(img, DT_RELA, size), size);
	if (tag_address(img, DT_JMPREL) - tag_address(img, DT_RELA) >= size) /* not in RELA */
		add_relocations(img, copy_table(img, DT_JMPREL, plt_size), plt_size);
	add_packed_relocations(img);
}

const struct relocation *image_relocations(struct image *img, size_t *count)
{
	image_need(img, INDEX_RELOCATIONS, read_relocations);
	*count = img->relocations.count;
	return img->relocations.items;
}

uint64_t image_export(struct image *img, const char *name)
{
	const struct dynamic *dynamic = image_dynamic(img);

	for (size_t i = 0; i < dynamic->symbol_count; i++) {
		const Elf64_Sym *symbol = &dynamic->symbols[i];

		if (symbol->st_shndx != SHN_UNDEF && symbol->st_name < dynamic->strings_size &&
		    strcmp(dynamic->strings + symbol->st_name, name) == 0)
			return symbol->st_value;
	}
	return 0;
}
