#include "ui/formats/listing.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/macros.h"
#include "base/text.h"
#include "report/report.h"
#include "report/text/csv.h"
#include "report/text/table.h"

static const char *const engine_names[] = {[PROBE_NONE] = "none",
                                           [PROBE_JUMP] = "jump",
                                           [PROBE_TRAP] = "trap",
                                           [PROBE_MIXED] = "mixed"};

static const char *engine_of(const struct listing_entry *entry)
{
	return entry->is_in_kernel ? "kernel" : engine_names[entry->verdict.engine];
}

/* Whether a trace with the same patterns would leave the function out. */
static bool is_left_out(const struct listing_entry *entry)
{
	return (entry->verdict.engine & PROBE_TRAP) && !entry->match.is_exact;
}

static struct text_number address_of(const struct listing_entry *entry)
{
	struct text_number address = {"-"}; /* for a Python function */

	if (entry->match.addr)
		snprintf(address.text, sizeof(address.text), "0x%" PRIx64, entry->match.addr);
	return address;
}

static void describe_region(const struct listing_entry *entry, json_t *row)
{
	const struct region *region = entry->region;

	json_object_set_new(row, "copies", json_integer((json_int_t)region->copies));
	if (region->is_inlined)
		json_object_set_new(row, "inlined", json_true());
	if (region->untimed)
		json_object_set_new(row, "untimed", json_true());
	if (region->inexact)
		json_object_set_new(row, "approximate", json_true());
	if (region->may_lack_work)
		json_object_set_new(row, "at_least", json_true());
	if (entry->caveat)
		json_object_set_new(row, "note", json_text(entry->caveat));
}

/* What the text and the CSV give as a reason. The caller frees it. */
static char *remarks_on(const struct listing_entry *entry)
{
	const struct region *region = entry->region;
	const char *others[] = {entry->verdict.reason, entry->caveat, entry->match.note,
	                        entry->match.copy_of ? "a copy, timed with the function" : NULL};
	struct buffer text = {0};

	if (region && (region->is_inlined || region->copies > 1))
		buffer_printf(&text, "%zu %s%s", region->copies,
		              region->is_inlined ? "inlined " : "",
		              region->copies == 1 ? "copy" : "copies");
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (others[i])
			buffer_printf(&text, "%s%s", text.size ? "; " : "", others[i]);
	return text.size ? buffer_take(&text) : NULL;
}

void listing_render_json(const listing_entry_vec *entries, struct buffer *out)
{
	buffer_printf(out, "{\"version\":%d,\"kind\":\"list\",\"lost\":0,\"functions\":[",
	              REPORT_VERSION);
	vec_foreach (entry, entries) {
		const struct match *match = &entry->match;
		json_t *row = json_pack("{sososssssoso*}", "name", json_text(match->name), "object",
		                        json_text(entry->object), "address", address_of(entry).text,
		                        "engine", engine_of(entry), "reason",
		                        json_text(entry->verdict.reason), "ifunc",
		                        match->is_ifunc ? json_true() : NULL);

		if (is_left_out(entry))
			json_object_set_new(row, "left_out", json_true());
		if (match->note)
			json_object_set_new(row, "note", json_text(match->note));
		if (match->copy_of)
			json_object_set_new(row, "copy_of",
			                    json_sprintf("0x%" PRIx64, match->copy_of));
		if (entry->region)
			describe_region(entry, row);
		if (match->raw && strcmp(match->raw, match->name) != 0)
			json_object_set_new(row, "symbol", json_text(match->raw));
		buffer_printf(out, "%s", entry == entries->items ? "" : ",");
		json_append(out, row);
	}
	buffer_printf(out, "]}\n");
}

void listing_render_csv(const listing_entry_vec *entries, struct buffer *out)
{
	buffer_printf(out, "name,object,address,engine,reason\n");
	vec_foreach (entry, entries) {
		char *remarks = remarks_on(entry);

		csv_text(out, entry->match.name);
		csv_text(out, entry->object);
		csv_text(out, address_of(entry).text);
		csv_text(out, engine_of(entry));
		csv_text(out, remarks);
		free(remarks);
		csv_end_row(out);
	}
}

static void render_counts(const size_t *counts, size_t in_kernel, size_t all, struct buffer *out)
{
	buffer_printf(out, "\n%s functions: ", text_count(all).text);
	if (in_kernel)
		buffer_printf(out, "%s in the kernel%s", text_count(in_kernel).text,
		              in_kernel < all ? ", " : "");
	if (in_kernel < all)
		buffer_printf(out, "%s on jumps", text_count(counts[PROBE_JUMP]).text);
	if (counts[PROBE_TRAP] + counts[PROBE_MIXED])
		buffer_printf(out, ", %s with traps",
		              text_count(counts[PROBE_TRAP] + counts[PROBE_MIXED]).text);
	if (counts[PROBE_NONE])
		buffer_printf(out, ", %s that cannot be probed",
		              text_count(counts[PROBE_NONE]).text);
	buffer_printf(out, "\n");
}

void listing_render_table(const listing_entry_vec *entries, unsigned width, struct buffer *out)
{
	static const struct table_column columns[] = {
	        {"FUNCTION", TABLE_NAME, 0},  {"OBJECT", TABLE_WORDS, 1},
	        {"ADDRESS", TABLE_NUMBER, 2}, {"ENGINE", TABLE_WORDS, 0},
	        {"REASON", TABLE_WORDS, 0},
	};
	struct table table = {.columns = columns, .column_count = ARRAY_SIZE(columns)};
	size_t counts[ARRAY_SIZE(engine_names)] = {0}, all = entries->count, left_out = 0;
	size_t in_kernel = 0;

	vec_foreach (entry, entries) {
		char *remarks = remarks_on(entry);

		table_add(&table, entry->match.name);
		table_add(&table, entry->object);
		table_add(&table, address_of(entry).text);
		table_add(&table, engine_of(entry));
		table_add(&table, remarks);
		free(remarks);
		counts[entry->verdict.engine] += !entry->is_in_kernel;
		in_kernel += entry->is_in_kernel;
		left_out += is_left_out(entry);
	}
	table_finish(&table, width, out);
	if (all > 1)
		render_counts(counts, in_kernel, all, out);
	if (left_out)
		buffer_printf(out,
		              "%sA glob leaves out the %s with traps; name a function exactly to "
		              "probe it.\n",
		              all > 1 ? "" : "\n", text_count(left_out).text);
}
