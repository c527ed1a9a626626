/* The worker's cache of what is known of each file's code. Only the worker may use it. */
#pragma once
#include "breakpoints/code/call_sites.h"
#include "engine/state/engine_state.h"

/* A system call with which a file may install a seccomp filter. */
struct filter_site {
	uint64_t before;     /* the instruction that leads to it */
	uint64_t code_start; /* as in struct want */
};

typedef VEC(struct filter_site) filter_site_vec;

/* What the engine's own probes need to know of a file. Each part takes a search, which is made when
 * it is first needed, and then serves every process. */
struct file_clues {
	struct image *image;

	/* tasks/tripwire_probes.c. Each mask has a bit for each of its questions. */
	unsigned asked, affirmed;
	bool has_filter_sites;
	filter_site_vec filter_sites;

	/* images_call_sites */
	bool has_call_sites;
	struct call_sites call_sites;

	/* tasks/shadow_stack.c */
	bool has_shadow_sites;
	address_vec shadow_sites;
};

struct file_clues *images_clues(struct engine *engine, struct image *img); /* borrowed */

/* Gives an object's demands its code. False if it may not be probed. */
bool images_open_code(struct engine *engine, struct object *object);

/* Borrowed. The object must have an image, and gets its code even if it is the vDSO. */
const struct call_sites *images_call_sites(struct engine *engine, struct object *object);

/* Lets go of the files that no process has loaded any more. */
void images_tidy(struct engine *engine);

void images_free(struct engine *engine); /* once the worker has ended */
