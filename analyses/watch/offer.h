/* What the daemon offers to the function picker, and its form on the wire. */
#pragma once
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/vec.h"

enum {
	OFFER_LIMIT = 5000 /* functions in one offer */
};

/* No string is NULL. */
struct offered_function {
	char *name, *object;
	char *pattern; /* names this function alone; "" if it cannot be traced */
	char *note;
	double on_stack_percent;
	bool traced;
};

/* Empty when zeroed. */
struct watch_offer {
	VEC(struct offered_function) functions; /* the best matches, the best first */
	uint64_t matched, total;
	uint64_t busiest; /* how many functions "the busiest" would be */
	bool is_glob;     /* the text that was searched for */
	bool sampled;     /* enough stacks are in to tell the busiest */
	bool idle;        /* no thread moved meanwhile */
	char *advice;     /* a sentence, or NULL */
};

void watch_offer_to_json(const struct watch_offer *offer, json_t *object);

/* Overwrites *offer. What is missing or of the wrong type reads as empty. */
void watch_offer_from_json(const json_t *object, struct watch_offer *offer);
void watch_offer_free(struct watch_offer *offer);
