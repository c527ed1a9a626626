/* Section 7.3.5 of DWARF 5 describes packages. GNU's version 2, for DWARF 4, has the same layout
 * and other numbers for the sections. */
#include "symbols/dwarf/package.h"

#include <stdlib.h>

#include "base/macros.h"
#include "base/mem.h"
#include "base/strings.h"
#include "symbols/cursor.h"
#include "symbols/elf_file.h"
#include "symbols/unpack.h"

enum {
	INDEX_HEADER_BYTES = 16,
	COLUMNS_MAX = 16,
	LONG_LENGTH = -1, /* as a 32-bit length, says that 64-bit DWARF follows */
};

const char *const dwo_section_names[DWO_SECTION_COUNT] = {
        "debug_info.dwo",     "debug_types.dwo",    "debug_abbrev.dwo",      "debug_loc.dwo",
        "debug_loclists.dwo", "debug_rnglists.dwo", "debug_str_offsets.dwo", "debug_str.dwo"};

/* A hash table of units, and a row for each that gives its slice of each section. */
struct unit_index {
	struct buffer bytes;
	uint64_t version, columns, rows, slots;
	int column_of[DWO_SECTION_COUNT]; /* or -1 */
};

struct slice {
	uint64_t offset, size;
};

struct package {
	struct elf_file *file;
	struct unit_index units, types;
	struct dwo whole; /* the sections that cannot be read by the slice, once they are needed */
};

static bool is_packed(const struct elf_section *section)
{
	return (section->header.sh_flags & SHF_COMPRESSED) || starts_with(section->name, ".z");
}

static bool is_named(const struct elf_section *section, const char *name)
{
	return section->header.sh_type != SHT_NOBITS && section->name[0] == '.' &&
	       !strcmp(section->name + 1 + (section->name[1] == 'z'), name);
}

/* Each type unit has a section of its own, and they all have the same name. */
static void add_sections(const struct elf_file *file, const char *name, struct buffer *out)
{
	for (size_t i = 0; i < file->section_count; i++) {
		const struct elf_section *section = &file->sections[i];

		if (!is_named(section, name))
			continue;
		size_t size = section->header.sh_size;
		char *bytes = elf_file_read_section(file, &section->header);

		if (bytes && is_packed(section)) {
			char *packed = bytes;

			bytes = unpack_section(packed, size, &size);
			free(packed);
		}
		if (bytes && !out->data) {
			*out = (struct buffer){bytes, size, size + 1};
		} else if (bytes) {
			buffer_add(out, bytes, size);
			free(bytes);
		}
	}
}

void dwo_read(const struct elf_file *file, struct dwo *out)
{
	for (size_t i = 0; i < DWO_SECTION_COUNT; i++)
		add_sections(file, dwo_section_names[i], &out->sections[i]);
}

void dwo_free(struct dwo *dwo)
{
	for (size_t i = 0; i < DWO_SECTION_COUNT; i++)
		buffer_free(&dwo->sections[i]);
}

static uint64_t number_at(const struct buffer *bytes, uint64_t at, size_t size)
{
	struct cursor in = cursor_over(bytes->data, bytes->size, 0);

	cursor_seek(&in, at);
	return cursor_uint(&in, size);
}

/* Line 0 has the sections' numbers. Lines of offsets follow it, and then lines of sizes. */
static uint64_t cell(const struct unit_index *index, uint64_t line, uint64_t column)
{
	return number_at(
	        &index->bytes,
	        INDEX_HEADER_BYTES + 12 * index->slots + 4 * (line * index->columns + column), 4);
}

static void read_index(const struct elf_file *file, const char *name, struct unit_index *index)
{
	static const uint8_t gnu_numbers[DWO_SECTION_COUNT] = {1, 2, 3, 5, 0, 0, 6, 0};
	static const uint8_t numbers[DWO_SECTION_COUNT] = {1, 0, 3, 0, 5, 8, 6, 0};

	add_sections(file, name, &index->bytes);
	index->version = number_at(&index->bytes, 0, 2);
	index->columns = number_at(&index->bytes, 4, 4);
	index->rows = number_at(&index->bytes, 8, 4);
	index->slots = number_at(&index->bytes, 12, 4);
	if ((index->version != 2 && index->version != 5) || !index->columns ||
	    index->columns > COLUMNS_MAX ||
	    12 * index->slots + 8 * index->rows * index->columns > index->bytes.size)
		index->columns = index->rows = index->slots = 0;
	for (size_t i = 0; i < DWO_SECTION_COUNT; i++) {
		uint8_t number = index->version == 2 ? gnu_numbers[i] : numbers[i];

		index->column_of[i] = -1;
		for (uint64_t column = 0; number && column < index->columns; column++)
			if (cell(index, 0, column) == number)
				index->column_of[i] = (int)column;
	}
}

struct package *package_open(struct elf_file *file)
{
	if (!elf_file_section(file, ".debug_cu_index"))
		return NULL;
	struct package *package = mem_zalloc(sizeof(*package));

	package->file = file;
	read_index(file, "debug_cu_index", &package->units);
	read_index(file, "debug_tu_index", &package->types);
	return package;
}

void package_close(struct package *package)
{
	buffer_free(&package->units.bytes);
	buffer_free(&package->types.bytes);
	dwo_free(&package->whole);
	elf_file_close(package->file);
	free(package);
}

/* Rows count from 1, so 0 means none. */
static uint64_t find_row(const struct unit_index *index, uint64_t id)
{
	uint64_t mask = index->slots - 1, slot = id & mask, step = (id >> 32 & mask) | 1;

	for (uint64_t tries = 0; tries < index->slots; tries++, slot = (slot + step) & mask) {
		uint64_t row = number_at(&index->bytes,
		                         INDEX_HEADER_BYTES + 8 * index->slots + 4 * slot, 4);

		if (!row || number_at(&index->bytes, INDEX_HEADER_BYTES + 8 * slot, 8) == id)
			return row <= index->rows ? row : 0;
	}
	return 0;
}

static struct slice slice_of(const struct unit_index *index, uint64_t row, enum dwo_section which)
{
	int column = index->column_of[which];

	if (column < 0)
		return (struct slice){0};
	return (struct slice){cell(index, row, (uint64_t)column),
	                      cell(index, index->rows + row, (uint64_t)column)};
}

static struct cursor whole_section(struct package *package, enum dwo_section which)
{
	struct buffer *whole = &package->whole.sections[which];

	if (!whole->data)
		add_sections(package->file, dwo_section_names[which], whole);
	return cursor_over(whole->data, whole->size, 0);
}

static void add_slice(struct package *package, const struct unit_index *index, uint64_t row,
                      enum dwo_section which, struct dwo *out)
{
	const struct elf_file *file = package->file;
	const struct elf_section *section = NULL;
	struct slice slice = slice_of(index, row, which);

	for (size_t i = 0; !section && i < file->section_count; i++)
		if (is_named(&file->sections[i], dwo_section_names[which]))
			section = &file->sections[i];
	/* Damaged rows could ask for the same bytes without end. */
	if (!section || !slice.size || out->sections[which].size > UINT32_MAX)
		return;
	if (is_packed(section)) {
		struct cursor whole = whole_section(package, which);

		cursor_seek(&whole, slice.offset);
		const uint8_t *bytes = cursor_take(&whole, slice.size);

		if (bytes)
			buffer_add(&out->sections[which], bytes, slice.size);
	} else if (slice.offset + slice.size <= section->header.sh_size) {
		void *bytes =
		        elf_file_read(file, section->header.sh_offset + slice.offset, slice.size);

		if (bytes)
			buffer_add(&out->sections[which], bytes, slice.size);
		free(bytes);
	}
}

/* The package has one table of strings for all its units. Copies only this unit's. */
static void take_strings(struct package *package, struct dwo *dwo)
{
	struct buffer *offsets = &dwo->sections[DWO_STR_OFFSETS], *own = &dwo->sections[DWO_STR];
	bool is_long = (int32_t)number_at(&dwo->sections[DWO_INFO], 0, 4) == LONG_LENGTH;
	size_t width = is_long ? 8 : 4, header_size = package->units.version == 5 ? 2 * width : 0;
	const struct cursor all = whole_section(package, DWO_STR);

	for (size_t at = header_size; at + width <= offsets->size && own->size <= 2 * all.size;
	     at += width) {
		struct cursor in = all;
		uint64_t offset = own->size;

		cursor_seek(&in, number_at(offsets, at, width));
		const char *text = cursor_string(&in);

		buffer_add(own, text, strlen(text) + 1);
		memcpy(offsets->data + at, &offset, width);
	}
}

bool package_extract(struct package *package, uint64_t id, struct dwo *out)
{
	const struct unit_index *units = &package->units, *types = &package->types;
	uint64_t row = find_row(units, id);

	if (!row)
		return false;
	for (enum dwo_section which = 0; which < DWO_SECTION_COUNT; which++)
		add_slice(package, units, row, which, out);
	/* The type units that came from the same file share its abbreviations and strings. */
	uint64_t abbreviations = slice_of(units, row, DWO_ABBREV).offset;

	for (row = 1; row <= types->rows; row++)
		if (slice_of(types, row, DWO_ABBREV).offset == abbreviations)
			add_slice(package, types, row, types->version == 2 ? DWO_TYPES : DWO_INFO,
			          out);
	take_strings(package, out);
	return true;
}
