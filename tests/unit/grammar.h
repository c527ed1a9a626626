/* Makes text from a grammar, in which each byte of an input picks a rule.
 *
 * `X stands for one of the rules under that letter, which "|" and a blank end. The first rule of
 * each soon comes to an end, and is the one taken when the input has run out. */
#pragma once
#include <stdint.h>
#include <string.h>

#include "base/buffer.h"

#define GRAMMAR_DEPTH_LIMIT 12

struct grammar_input {
	const char *const *rules; /* by letter */
	const uint8_t *at, *end;
};

static inline void grammar_expand(struct grammar_input *input, char letter, unsigned depth,
                                  struct buffer *out)
{
	const char *rule = input->rules[(unsigned char)letter];
	unsigned count = 0;

	for (const char *at = rule; (at = strstr(at, "| ")); at++)
		count++;
	if (count > 1 && depth < GRAMMAR_DEPTH_LIMIT && input->at < input->end)
		for (unsigned skipped = *input->at++ % count; skipped; skipped--)
			rule = strstr(rule, "| ") + 2;
	for (; *rule != '|'; rule++) {
		if (*rule == '`')
			grammar_expand(input, *++rule, depth + 1, out);
		else
			buffer_add(out, rule, 1);
	}
}
