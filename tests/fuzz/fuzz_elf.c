/* Damages a real program, then asks all that sonde asks of a file. The input is a list of edits:
 * two bytes of offset and the byte to put there. A byte before them chooses the program and how
 * it is opened, and a lone last byte cuts it short. */
#include <string.h>

#include "base/error.h"
#include "base/macros.h"
#include "breakpoints/plan/survey.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/dwarf/value.h"
#include "symbols/lookup/go_lines.h"
#include "symbols/lookup/pattern.h"
#include "symbols/lookup/usdt.h"
#include "tests/fuzz/image_of.h"
#include "tests/fuzz/sample.h"

int LLVMFuzzerInitialize(void);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* libelf loses a section's bytes on some of its own error paths. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return "leak:libelf.so";
}

enum {
	FROM_MEMORY = 0x80 /* in the first byte */
};

enum {
	ADDRESSES_ASKED = 32
};

static const char *const builds[] = {"-g", "-s tests/fuzz/go_table.S",
                                     "-g -gdwarf-4 -Wl,-z,pack-relative-relocs -rdynamic"};
static struct sample samples[ARRAY_SIZE(builds)], damaged;

int LLVMFuzzerInitialize(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(builds); i++)
		sample_build(&samples[i], builds[i]);
	return 0;
}

/* As if it were loaded at 0, with zeros after it. */
static bool read_damaged(void *context, uint64_t addr, void *out, size_t size)
{
	(void)context;
	if (addr > sizeof(damaged.bytes) || size > sizeof(damaged.bytes) - addr)
		return false;
	memcpy(out, damaged.bytes + addr, size);
	return true;
}

static void ask_about_function(struct image *img, struct survey *survey, uint64_t addr)
{
	const struct signature *signature = signature_at(img, addr);
	struct source_line line;
	callee_vec callees = {0};

	survey_function(survey, addr);
	survey_callees(survey, addr, &callees);
	vec_free(&callees);
	debug_line_at(img, addr, &line);
	debug_inlined_at(img, addr);
	for (size_t i = 0; signature && i < signature->count; i++)
		free(value_format(&signature->parameters[i],
		                  &(struct value_source){.known = ~0UL}));
}

/* Comes first, so that it meets DWARF of which only parts have been read. */
static void ask_about_frames(struct image *img)
{
	uint64_t start, size;

	if (!image_section(img, ".text", &start, &size))
		return;
	for (uint64_t i = 0; i < ADDRESSES_ASKED; i++) {
		uint64_t addr = start + size / ADDRESSES_ASKED * i;
		source_frames frames = debug_frames_at(img, addr), go = go_frames_at(img, addr);

		vec_free(&frames);
		vec_free(&go);
	}
}

static void ask_everything(struct image *img)
{
	struct pattern *all = pattern_parse("*", NULL), *missing = pattern_parse("mian", NULL);
	struct survey *survey = survey_open(img);
	struct usdt_argument arguments[USDT_ARGUMENTS_MAX];
	struct error err = {0};
	match_vec matches = {0};
	size_t count;

	ask_about_frames(img);
	pattern_match(all, img, &matches);
	pattern_explain_miss(missing, &img, 1, &err);
	vec_foreach (match, &matches)
		ask_about_function(img, survey, match->addr);
	free(debug_name_data(img, image_lookup(img, "table") + 40));
	type_named(img, "struct entry");
	const struct usdt_probe *probes = usdt_probes(img, &count);

	for (size_t i = 0; i < count; i++)
		usdt_parse_arguments(&probes[i], img, arguments);
	matches_free(&matches);
	survey_close(survey);
	pattern_free(all);
	pattern_free(missing);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size--)
		return -1;
	uint8_t choice = *data++;

	damaged = samples[choice % ARRAY_SIZE(samples)];
	for (size_t i = 0; i + 3 <= size; i += 3)
		damaged.bytes[(size_t)(data[i] | data[i + 1] << 8) % damaged.size] = data[i + 2];
	if (size % 3 == 1)
		damaged.size = damaged.size * data[size - 1] / 256;
	struct image *img = choice & FROM_MEMORY
	                            ? image_open_memory(read_damaged, NULL, 0, "/fuzz", NULL)
	                            : image_of(damaged.bytes, damaged.size);

	if (img)
		ask_everything(img);
	image_close(img);
	return 0;
}
