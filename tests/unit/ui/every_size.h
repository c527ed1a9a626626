/* A check for the tests of the viewer's screens. Include it after cmocka. */
#pragma once
#include <string.h>

#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"

/* The including file defines both. */
struct rig;
static const char *draw(struct rig *rig, int width, int height);

/* Every line of the screen is plain text, and fits. */
static void check_every_size(struct rig *rig)
{
	static const int widths[] = {1, 39, 40, 41, 59, 60, 76, 80, 100, 300};
	static const int heights[] = {1, 8, 9, 11, 20, 70};

	for (size_t i = 0; i < ARRAY_SIZE(widths) * ARRAY_SIZE(heights); i++) {
		int width = widths[i / ARRAY_SIZE(heights)];
		const char *at = draw(rig, width, heights[i % ARRAY_SIZE(heights)]);

		for (size_t size; *at; at += size + 1) {
			char *line = mem_strndup(at, size = strcspn(at, "\n"));
			char *safe = text_safe(line);

			assert_string_equal(line, safe);
			assert_in_range(text_width(line), 0, width);
			free(line);
			free(safe);
		}
	}
}
