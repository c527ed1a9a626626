#include "symbols/eh_frame.h"

#include <dwarf.h>

/* What a common information entry says about the entries that refer to it. */
struct common_entry {
	uint64_t offset;
	uint8_t code_encoding, lsda_encoding;
	bool has_data, is_valid;
};

static uint64_t read_number(struct cursor *cursor, uint8_t encoding)
{
	switch (encoding & 0x0f) {
	case DW_EH_PE_absptr:
	case DW_EH_PE_udata8:
	case DW_EH_PE_sdata8:
		return cursor_uint(cursor, 8);
	case DW_EH_PE_udata4:
		return cursor_uint(cursor, 4);
	case DW_EH_PE_sdata4:
		return (uint64_t)(int32_t)cursor_uint(cursor, 4);
	case DW_EH_PE_udata2:
		return cursor_uint(cursor, 2);
	case DW_EH_PE_sdata2:
		return (uint64_t)(int16_t)cursor_uint(cursor, 2);
	case DW_EH_PE_uleb128:
		return cursor_uleb(cursor);
	case DW_EH_PE_sleb128:
		return cursor_leb(cursor, true);
	default:
		cursor->failed = true;
		return 0;
	}
}

static uint64_t read_pointer(struct cursor *cursor, uint8_t encoding)
{
	if (encoding == DW_EH_PE_omit)
		return 0;
	uint64_t here = cursor->addr + cursor->at, value = read_number(cursor, encoding);

	return value && (encoding & 0x70) == DW_EH_PE_pcrel ? here + value : value;
}

static struct cursor next_record(struct cursor *section)
{
	uint64_t length = cursor_uint(section, 4);

	if (length == UINT32_MAX)
		length = cursor_uint(section, 8);
	return cursor_split(section, length);
}

static struct common_entry read_common_entry(struct cursor section, uint64_t offset)
{
	struct common_entry common = {.offset = offset, .lsda_encoding = DW_EH_PE_omit};

	cursor_seek(&section, offset);
	struct cursor record = next_record(&section);
	uint64_t id = cursor_uint(&record, 4), version = cursor_uint(&record, 1);
	const char *augmentation = cursor_string(&record);

	cursor_uleb(&record); /* code alignment */
	cursor_uleb(&record); /* data alignment */
	if (version == 1)     /* the return address's column */
		cursor_take(&record, 1);
	else
		cursor_uleb(&record);
	common.has_data = *augmentation == 'z';
	if (common.has_data)
		cursor_uleb(&record);
	for (const char *letter = augmentation; common.has_data && *letter; letter++) {
		if (*letter == 'R')
			common.code_encoding = (uint8_t)cursor_uint(&record, 1);
		else if (*letter == 'L')
			common.lsda_encoding = (uint8_t)cursor_uint(&record, 1);
		else if (*letter == 'P')
			read_pointer(&record, (uint8_t)cursor_uint(&record, 1));
	}
	common.is_valid = !id && !record.failed;
	return common;
}

void eh_frame_parse(struct cursor section, frame_entry_vec *out)
{
	struct common_entry common = {0};

	while (cursor_more(&section)) {
		struct frame_entry entry = {.entry_addr = section.addr + section.at};
		struct cursor record = next_record(&section);
		uint64_t distance = cursor_uint(&record, 4);
		uint64_t common_offset = record.addr - section.addr - distance;

		if (record.failed) /* the terminator too */
			return;
		if (!distance)
			continue;
		if (!common.is_valid || common.offset != common_offset)
			common = read_common_entry(section, common_offset);
		entry.addr = read_pointer(&record, common.code_encoding);
		entry.size = read_number(&record, common.code_encoding);
		if (common.has_data && cursor_uleb(&record))
			entry.lsda = read_pointer(&record, common.lsda_encoding);
		if (common.is_valid && !record.failed && entry.addr && entry.size)
			vec_push(out, entry);
	}
}

uint64_t eh_frame_locate(struct cursor header)
{
	uint64_t version = cursor_uint(&header, 1);
	uint8_t encoding = (uint8_t)cursor_uint(&header, 1);

	cursor_take(&header, 2);
	return version == 1 ? read_pointer(&header, encoding) : 0;
}

/* The list of calls in an exception table. */
struct call_sites {
	struct cursor list;
	uint8_t encoding;
	uint64_t pad_base;
};

/* Some calls, by their offset in the function, and their landing pad or 0. */
struct call_site {
	uint64_t offset, size, pad;
};

static struct call_sites open_call_sites(struct cursor table, uint64_t start)
{
	uint8_t encoding = (uint8_t)cursor_uint(&table, 1);

	if (encoding != DW_EH_PE_omit)
		start = read_pointer(&table, encoding);
	if (cursor_uint(&table, 1) != DW_EH_PE_omit)
		cursor_uleb(&table); /* where the types are */
	encoding = (uint8_t)cursor_uint(&table, 1);
	return (struct call_sites){cursor_split(&table, cursor_uleb(&table)), encoding, start};
}

static bool next_call_site(struct call_sites *sites, struct call_site *out)
{
	if (!cursor_more(&sites->list))
		return false;
	out->offset = read_number(&sites->list, sites->encoding);
	out->size = read_number(&sites->list, sites->encoding);
	uint64_t pad = read_number(&sites->list, sites->encoding);

	cursor_uleb(&sites->list); /* the action */
	out->pad = pad ? sites->pad_base + pad : 0;
	return !sites->list.failed;
}

uint64_t eh_frame_landing_pad_for(struct cursor table, uint64_t start, uint64_t addr)
{
	struct call_sites sites = open_call_sites(table, start);

	for (struct call_site site; next_call_site(&sites, &site);)
		if (addr - start - site.offset < site.size)
			return site.pad;
	return 0;
}

void eh_frame_landing_pads(struct cursor table, uint64_t start, address_vec *out)
{
	struct call_sites sites = open_call_sites(table, start);

	for (struct call_site site; next_call_site(&sites, &site);)
		if (site.pad)
			vec_push(out, site.pad);
}
