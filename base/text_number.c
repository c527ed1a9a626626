/* The numbers of base/text.h: durations, counts and percentages, to text and back. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/text.h"

#define NS_PER_MINUTE (60 * NS_PER_S)
#define NS_PER_HOUR (60 * NS_PER_MINUTE)
#define NS_PER_DAY (24 * NS_PER_HOUR)

struct unit {
	const char *name;
	uint64_t size;
};

__attribute__((format(printf, 1, 2))) static struct text_number number(const char *format, ...)
{
	struct text_number result;
	va_list args;

	va_start(args, format);
	vsnprintf(result.text, sizeof(result.text), format, args);
	va_end(args);
	return result;
}

/* A value below 1,000 to two or three digits. The point is '.' in any locale. */
static struct text_number scaled(double value, unsigned digits, const char *unit)
{
	unsigned hundredths = (unsigned)(value * 100 + 0.5), tenths = (unsigned)(value * 10 + 0.5);

	if (digits == 3 && hundredths < 1000)
		return number("%u.%02u%s", hundredths / 100, hundredths % 100, unit);
	if (tenths < (digits == 3 ? 1000 : 100))
		return number("%u.%u%s", tenths / 10, tenths % 10, unit);
	return number("%u%s", (unsigned)(value + 0.5), unit);
}

static struct text_number long_duration(uint64_t ns, unsigned digits)
{
	static const struct unit units[] = {
	        {"s", NS_PER_S}, {"m", NS_PER_MINUTE}, {"h", NS_PER_HOUR}, {"d", NS_PER_DAY}};
	const struct unit *major = &units[ARRAY_SIZE(units) - 1];

	while (ns < 2 * major->size && major > &units[1])
		major--;

	const struct unit *minor = major - 1;

	if (digits == 2)
		return number("%" PRIu64 "%s", (ns / (major->size / 2) + 1) / 2, major->name);
	return number("%" PRIu64 "%s%02" PRIu64 "%s", ns / major->size, major->name,
	              ns % major->size / minor->size, minor->name);
}

static struct text_number duration(uint64_t ns, unsigned digits)
{
	if (ns < NS_PER_US)
		return number("%" PRIu64 "ns", ns);
	if (ns < NS_PER_MS - NS_PER_US / 2)
		return scaled((double)ns / NS_PER_US, digits, text_is_ascii() ? "us" : "µs");
	if (ns < NS_PER_S - NS_PER_MS / 2)
		return scaled((double)ns / NS_PER_MS, digits, "ms");
	if (ns < 2 * NS_PER_MINUTE)
		return scaled((double)ns / NS_PER_S, digits, "s");
	return long_duration(ns, digits);
}

struct text_number text_duration(uint64_t ns)
{
	return duration(ns, 3);
}

struct text_number text_duration_short(uint64_t ns)
{
	return duration(ns, 2);
}

struct text_number text_count(uint64_t count)
{
	struct text_number digits = number("%" PRIu64, count), result = {{0}};
	size_t length = strlen(digits.text), at = 0;

	for (size_t i = 0; i < length; i++) {
		if (i && (length - i) % 3 == 0)
			result.text[at++] = ',';
		result.text[at++] = digits.text[i];
	}
	return result;
}

struct text_number text_bytes(uint64_t bytes)
{
	static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
	double value = (double)bytes / 1024;
	size_t unit = 0;

	if (bytes < 1000)
		return number("%" PRIu64 "B", bytes);
	for (; value >= 999.5; unit++)
		value /= 1024;
	return scaled(value, 3, units[unit]);
}

struct text_number text_count_short(double count)
{
	static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};

	if (!(count > 0))
		return number("0");
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		if (count < 999.5)
			return scaled(count, 2, prefixes[i]);
		count /= 1000;
	}
	return number(">999E");
}

struct text_number text_percent(double percent)
{
	if (!(percent > 0))
		return number("0%%");
	if (percent < 0.05)
		return number("<0.1%%");
	/* Rounding must not turn "nearly all" into "all". */
	if (percent >= 99.5 && percent < 100)
		return percent < 99.95 ? scaled(percent, 3, "%") : number(">99.9%%");
	if (percent < 999.5)
		return scaled(percent, 2, "%");
	return number("%.26s%%", text_count((uint64_t)MIN_OF(percent + 0.5, 1e18)).text);
}

enum parsed {
	PARSED,
	PARSED_FRACTION, /* rounded down */
	TOO_LARGE,
	MALFORMED,
};

/* Reads digits, perhaps with a point, then one of the units, which end with a NULL name. */
static enum parsed parse(const char *text, const struct unit *units, uint64_t *result)
{
	const uint64_t max_divisor = UINT64_C(1000000000000);
	unsigned __int128 value = 0;
	uint64_t divisor = 1;
	bool point = false, digits = false, large = false;

	for (; (*text >= '0' && *text <= '9') || (*text == '.' && !point); text++) {
		if (*text == '.') {
			point = true;
			continue;
		}
		digits = true;
		if (large || divisor == max_divisor)
			continue;
		value = value * 10 + (unsigned)(*text - '0');
		divisor *= point ? 10 : 1;
		large = value / divisor > INT64_MAX;
	}
	while (units->name && strcmp(text, units->name) != 0)
		units++;
	if (!digits || !units->name)
		return MALFORMED;
	if (large || __builtin_mul_overflow(value, units->size, &value) ||
	    value / divisor > INT64_MAX)
		return TOO_LARGE;
	*result = (uint64_t)(value / divisor);
	return value % divisor ? PARSED_FRACTION : PARSED;
}

bool text_parse_duration(const char *text, uint64_t *ns, struct error *err)
{
	static const struct unit units[] = {
	        {"", NS_PER_S},         {"ns", 1},          {"us", NS_PER_US}, {"µs", NS_PER_US},
	        {"μs", NS_PER_US},      {"ms", NS_PER_MS},  {"s", NS_PER_S},   {"m", NS_PER_MINUTE},
	        {"min", NS_PER_MINUTE}, {"h", NS_PER_HOUR}, {"d", NS_PER_DAY}, {NULL, 0}};
	enum parsed parsed = parse(text, units, ns);

	if (parsed == TOO_LARGE)
		return error_set(err, "'%s' is too long a time; the most is 292 years", text);
	if (parsed == MALFORMED)
		return error_set(
		        err, "'%s' is not a time; write it like 10, 1.5s, 200ms, 50us or 2m", text);
	return true;
}

bool text_parse_count(const char *text, uint64_t *count, struct error *err)
{
	static const struct unit units[] = {{"", 1},        {"k", 1000},       {"K", 1000},
	                                    {"M", 1000000}, {"G", 1000000000}, {NULL, 0}};
	enum parsed parsed = parse(text, units, count);

	if (parsed == TOO_LARGE)
		return error_set(err, "'%s' is too large a number", text);
	if (parsed != PARSED)
		return error_set(err, "'%s' is not a whole number; write it like 99 or 10k", text);
	return true;
}

bool text_parse_percent(const char *text, double *percent, struct error *err)
{
	enum {
		MILLIONTHS = 1000000
	};
	static const struct unit units[] = {{"", MILLIONTHS}, {"%", MILLIONTHS}, {NULL, 0}};
	uint64_t millionths;

	if (parse(text, units, &millionths) > PARSED_FRACTION)
		return error_set(err, "'%s' is not a percentage; write it like 5 or 2.5%%", text);
	*percent = (double)millionths / MILLIONTHS;
	return true;
}

bool text_parse_size(const char *text, uint64_t *size)
{
	static const char suffixes[] = "kmgt";
	char *end;

	errno = 0;
	*size = strtoull(text, &end, 0);
	if (!isdigit((unsigned char)*text) || errno)
		return false;
	if (!*end)
		return true;
	const char *suffix = strchr(suffixes, tolower((unsigned char)*end));

	return suffix && !end[1] &&
	       !__builtin_mul_overflow(*size, UINT64_C(1) << 10 * (suffix - suffixes + 1), size);
}
