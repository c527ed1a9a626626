/* The probes that a script's descriptions match. Those that lie in no object are all known once
 * the set is made; the others are added as objects are met. Thread-safe. */
#pragma once
#include <sys/types.h>

#include "agent/consumers/script.h"
#include "agent/site.h"
#include "breakpoints/plan/want.h"
#include "d/script.h"

struct image;
struct script_probes;
struct provider;

enum probe_source {
	SOURCE_DAEMON,       /* BEGIN, END, ERROR, and what the engine reports anyway */
	SOURCE_TIMER,        /* `number` is the period in nanoseconds */
	SOURCE_SAMPLER,      /* likewise */
	SOURCE_SYSTEM_CALLS, /* by hooks, or else every thread must stop at each */
	SOURCE_CODE,
	SOURCE_KERNEL, /* kernel_providers/places.h says where it fires */
};

enum {
	PROBE_BEGIN = 1,
	PROBE_END,
	PROBE_ERROR,
	FIRST_FREE_PROBE_ID = 2000,
	FIRST_FREE_KERNEL_PROBE_ID = 1000000, /* the same, for a script that runs in the kernel */
};

/* A place in an object, and how the arguments are found there. */
struct probe_code {
	struct image *image;
	uint64_t addr; /* link-time; of the function, for its entry or return */
	uint64_t semaphore;
	/* The semaphore of another probe, which must be raised for this one to be reached. */
	uint64_t companion_semaphore;
	enum consumer_moment moment;
	struct edge_probe edge; /* for lines; its slot tells apart those that are alike */
	bool is_ifunc;
	/* These are as in struct match. */
	uint64_t copy_of;
	bool is_part, has_parts;
	const char *note;
	/* Some description names it without a glob. Only such a probe may be a trap. */
	bool is_named;
	enum script_condition condition;
	const struct script_operand *operands; /* NULL for the arguments of a call */
	size_t operand_count;
};

typedef VEC(struct probe_place) probe_place_vec; /* see provider.h */

/* A probe that fires at several places has one of these for each place, all with the same id. */
struct probe {
	const struct provider *provider;
	uint32_t id;
	const char *names[VM_NAME_PARTS];
	enum probe_source source;
	uint64_t number; /* its meaning is up to the provider */
	struct probe_code code;
	probe_place_vec places; /* of one of SOURCE_KERNEL, which has no other struct probe */

	VEC(uint32_t) clauses;
	uint32_t offset; /* of its vm_probe, once it is published; else 0 */
};

typedef VEC(struct probe *) probe_vec;

/* An object of a traced process. */
struct probe_object {
	pid_t pid;
	const char *path;
	struct image *image;
	bool is_program;
	bool is_foreseen; /* it was read from its path, and the process has yet to load it */
};

typedef VEC(struct probe_object) probe_object_vec;

bool module_matches(const char *glob, const struct probe_object *object);

/* What is known of the targets before they are traced. It must outlive the probes. */
struct probe_targets {
	VEC(pid_t) pids;
	size_t given; /* how many pids are $target; the script named the rest */
	probe_object_vec objects;
	bool launched; /* the target is a new command, which may load more objects */
	bool listing;  /* a description with no provider also matches functions */
};

struct script_probes *probes_create(const struct script *script,
                                    const struct probe_targets *targets);
void probes_free(struct script_probes *probes); /* accepts NULL */

/* For script_compile. */
struct script_environment probes_environment(struct script_probes *probes, bool will_run);

/* Appends every probe so far, in the order of finding. They live as long as the set. */
void probes_all(struct script_probes *probes, probe_vec *out);

/* Whether any description could match in that object, which need not be open yet; or in any, for
 * NULL. */
bool probes_may_lie_in(const struct script_probes *probes, const struct probe_object *object);

/* Appends the probes that lie in an object. */
void probes_in_object(struct script_probes *probes, const struct probe_object *object,
                      probe_vec *out);

/* These give NULL for a probe that is not enabled. */
const struct probe *probes_by_id(struct script_probes *probes, uint32_t id);
const struct probe *probes_by_offset(struct script_probes *probes, uint32_t offset);

bool probes_use(const struct script_probes *probes, enum probe_source source);
size_t probes_matched(struct script_probes *probes, const struct script_description *description);

/* Whether the description has matched a probe, or need not. */
bool probes_satisfy(struct script_probes *probes, const struct script_description *description);

/* What a probe's args[index] is. err may be NULL. */
bool probe_argument(const struct probe *probe, uint64_t index, struct script_argument *out,
                    struct error *err);

/* Whether the description names a provider that only the kernel engine has. */
bool probes_only_in_kernel(const struct script_description *description);

/* The first description that can fire only in a traced process, or NULL. */
const struct script_description *probes_need_target(const struct script_probes *probes);

/* Writes the probes so far into that region of the shared state, and later ones as they are
 * found. */
void probes_publish(struct script_probes *probes, void *region, size_t size);
