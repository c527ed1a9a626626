/* Damages a real program, then asks all that sonde asks of a file. The input is a list of edits:
 * two bytes of offset and the byte to put there. A lone last byte cuts the file short. */
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/mem.h"
#include "breakpoints/survey.h"
#include "symbols/debug_info.h"
#include "symbols/pattern.h"
#include "symbols/usdt.h"
#include "symbols/value.h"
#include "tests/fuzz/image_of.h"

int LLVMFuzzerInitialize(void);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* libelf loses a section's bytes on some of its own error paths. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return "leak:libelf.so";
}

static uint8_t program[1 << 16];
static size_t program_size;

int LLVMFuzzerInitialize(void)
{
	FILE *built = popen(
	        "f=$(mktemp) && cc -O2 -g -fexceptions -Wl,-z,noseparate-code,-z,norelro -o $f "
	        "tests/programs/symbols.c && cat $f; rm $f",
	        "r");

	program_size = fread(program, 1, sizeof(program), built);
	pclose(built);
	if (!program_size || program_size == sizeof(program))
		abort();
	return 0;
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

static void ask_everything(struct image *img)
{
	struct pattern *all = pattern_parse("*", NULL), *missing = pattern_parse("mian", NULL);
	struct survey *survey = survey_open(img);
	struct error err = {0};
	match_vec matches = {0};
	size_t count;

	pattern_match(all, img, &matches);
	pattern_explain_miss(missing, &img, 1, &err);
	vec_foreach (match, &matches)
		ask_about_function(img, survey, match->addr);
	free(debug_name_data(img, image_lookup(img, "table") + 40));
	usdt_probes(img, &count);
	matches_free(&matches);
	survey_close(survey);
	pattern_free(all);
	pattern_free(missing);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t *copy = mem_dup(program, program_size);

	for (size_t i = 0; i + 3 <= size; i += 3)
		copy[(size_t)(data[i] | data[i + 1] << 8) % program_size] = data[i + 2];
	struct image *img =
	        image_of(copy, size % 3 == 1 ? program_size * data[size - 1] / 256 : program_size);

	if (img)
		ask_everything(img);
	image_close(img);
	free(copy);
	return 0;
}
