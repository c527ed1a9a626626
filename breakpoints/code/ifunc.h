/* What can be known of an ifunc without running its resolver. */
#pragma once
#include "breakpoints/plan/survey.h"

/* How the implementations that the resolver at addr chooses among would be timed, taken together.
 */
struct verdict ifunc_survey(struct survey *survey, struct image *img, uint64_t addr);
