/* Private to the files that implement probes.h. */
#pragma once
#include <pthread.h>

#include "analyses/script/provider.h"
#include "base/dict.h"
#include "base/near.h"

#define MATCH_LIMIT 4000000 /* matches between a description and a probe */

struct script_probes {
	const struct script *script;
	const struct probe_targets *targets;
	const struct probe *fixed[FIRST_FREE_PROBE_ID]; /* by id; never changes once made */
	unsigned sources;                               /* a bit for each probe_source in use */
	const struct script_description *needs_target;

	pthread_mutex_t lock; /* for the rest */
	probe_vec all;
	struct dict by_names, by_place;
	struct map by_id, by_offset;
	size_t *counts;         /* of matches, by the number of the description */
	struct map whole_names; /* for the pid provider, by the number of the description */
	probe_vec *matches;     /* of the description being searched for */
	size_t enablings;       /* how many pairs of a probe and a clause there are */
	size_t rates;           /* how many tick and profile probes there are */
	bool has_too_many;      /* the search was cut short at MATCH_LIMIT */
	struct dict objects;    /* a probe_vec for each object that has been searched */
	probe_vec *found;       /* the probe_vec of the object being searched */
	uint32_t next_id;
	uint8_t *region;
	size_t region_size, region_used;

	/* For the kernel's probes. */
	struct dict checked_routines; /* by text, why it cannot be compiled, or "" */
	struct dict routines;
	word_vec routine_texts; /* by number */

	/* These answer the compiler's questions about args[], and are made at the first one. */
	probe_vec *by_clause;
	const struct script_clause *asked_clause;
	struct map arguments; /* the struct script_argument for each index that it has asked for */

	/* While this is set, the search enables nothing. It only looks for a name that is like the
	 * misspelt one in near_part. */
	struct near_search *near;
	enum vm_name_part near_part;
	VEC(char *) near_names;
};

void probes_number_routines(struct script_probes *probes);
void probes_forget_clauses(struct script_probes *probes); /* frees by_clause and arguments */

/* Matches one description against the probes of an object or, if that is NULL, against the probes
 * that lie in no object. */
void probes_search(struct script_probes *probes, const struct script_description *description,
                   uint32_t clause, const struct probe_object *object);
