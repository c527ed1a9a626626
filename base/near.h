/* Near misses: what a mistyped word may have meant. */
#pragma once
#include <stddef.h>

enum {
	NEAR_LENGTH_MAX = 120,
	NEAR_NOT = 100,
};

/* The number of edits that turn `wanted` into `word`, ignoring case, if they are few enough for a
 * typing mistake; else NEAR_NOT. Swapping two neighbouring letters is one edit. */
size_t near_distance(const char *wanted, const char *word);

/* Set `wanted`, zero the rest, and offer each word. `best` is then the nearest, or NULL. */
struct near_search {
	const char *wanted, *best;
	size_t distance;
};

/* A word that starts with the wanted one is near too. */
void near_offer(struct near_search *search, const char *word);
