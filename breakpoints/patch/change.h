/* Changing what is planted in an address space, once the planner has made its replacements.
 *
 * The work that grows with the number of probes is done while the target runs, so that its threads
 * are stopped only for the writes to its code. The target works after every step, whatever becomes
 * of sonde, provided that the caller moves the threads as it is told to. */
#pragma once
#include "breakpoints/patch/patch_set.h"

/* A change that is ready to be made, and afterwards what it has replaced. */
struct change {
	record_vec old, fresh;
	uint32_t *fresh_order;
	struct map pages;       /* a page's number -> its bytes, when the code was checked */
	struct journal journal; /* the next one, if has_journal; after the change, the last one */
	bool has_journal;

	VEC(struct trampoline *) retired;
	VEC(struct claims *) retired_claims;
	address_vec unused_rooms; /* of trampolines that were refused */
};

/* Step 1: finds room for the new trampolines. If that takes more memory, it is mapped with
 * `injection`, for which every thread must be stopped. If more is needed and `injection` is NULL,
 * it returns false, and can be called again with one. */
bool change_allocate(struct patch_set *patch_set, injection_source *injection, void *context,
                     struct error *err);

/* Step 2, on any thread and while the target runs: writes all that nothing leads to yet. The
 * change must be zeroed. */
bool change_stage(struct change *change, struct patch_set *patch_set, struct error *err);

/* Before step 3, while the target still runs: takes the daemon's memory that it will need. */
void change_reserve(struct patch_set *patch_set);

/* Step 3, with every thread stopped outside our code: takes out what is being replaced, and says
 * where each resumption must be moved to. */
void change_withdraw(struct change *change, struct patch_set *patch_set,
                     resumption_vec *resumptions);

/* Step 4, once they are moved: plants the new. */
void change_plant(struct change *change, struct patch_set *patch_set);

/* Step 5, while the target runs again: gives back the room of what was replaced. */
void change_tidy(const struct change *change, struct patch_set *patch_set);

void change_free(struct change *change); /* on any thread, after any step */

/* For change_withdraw: does step 2's check of the code again if the code has changed since. */
void change_check_again(struct change *change, struct patch_set *patch_set);

/* Takes the old records out of a journal, and puts the fresh ones in. */
void change_record(const struct change *change, struct journal *journal);
