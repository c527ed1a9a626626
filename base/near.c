#include "base/near.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include "base/macros.h"

static bool same_letter(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
	size_t rows[3][NEAR_LENGTH_MAX + 1] = {0};

	for (size_t j = 0; j <= b_length; j++)
		rows[0][j] = j;
	for (size_t i = 1; i <= a_length; i++) {
		size_t *row = rows[i % 3], *above = rows[(i + 2) % 3], *second = rows[(i + 1) % 3];

		row[0] = i;
		for (size_t j = 1; j <= b_length; j++) {
			row[j] = MIN_OF(above[j], row[j - 1]) + 1;
			row[j] = MIN_OF(row[j], above[j - 1] + !same_letter(a[i - 1], b[j - 1]));
			if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
			    same_letter(a[i - 2], b[j - 1]))
				row[j] = MIN_OF(row[j], second[j - 2] + 1);
		}
	}
	return rows[a_length % 3][b_length];
}

size_t near_distance(const char *wanted, const char *word)
{
	size_t wanted_length = strlen(wanted), length = strlen(word);
	size_t allowed = MIN_OF(1 + wanted_length / 5, (size_t)3);

	if (wanted_length > NEAR_LENGTH_MAX || length > NEAR_LENGTH_MAX ||
	    length > wanted_length + allowed || wanted_length > length + allowed)
		return NEAR_NOT;
	size_t distance = edit_distance(wanted, wanted_length, word, length);

	return distance <= allowed ? distance : NEAR_NOT;
}

void near_offer(struct near_search *search, const char *word)
{
	size_t length = strlen(search->wanted);
	bool begins = length >= 2 && strncmp(word, search->wanted, length) == 0;
	size_t distance = begins ? word[length] != '\0' : near_distance(search->wanted, word);

	if (distance < (search->best ? search->distance : NEAR_NOT)) {
		search->best = word;
		search->distance = distance;
	}
}
