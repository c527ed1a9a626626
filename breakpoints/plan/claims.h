/* Which unit has taken each stretch of code and dead padding, in one loaded copy of an image.
 * A unit is named by its address. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct claims;

struct claims *claims_create(void);

/* Nobody may change the original from then on. That lets most copies take a time that does not grow
 * with the number of claims. */
struct claims *claims_copy(struct claims *claims);

struct claims *claims_retain(struct claims *claims); /* nobody may change them from then on */
void claims_destroy(struct claims *claims);          /* drops one reference; accepts NULL */

bool claims_are_free(const struct claims *claims, uint64_t start, uint64_t end);
void claims_take(struct claims *claims, uint64_t unit, uint64_t start, uint64_t end);
void claims_release(struct claims *claims, uint64_t unit);
