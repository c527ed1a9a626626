/* The probes that a script's descriptions match. Those that lie in no object are all known once
 * the set is made; the others are added as objects are met. Thread-safe. */
#pragma once
#include <sys/types.h>

#include "agent/consumers/script.h"
#include "agent/site.h"
#include "d/script.h"

struct image;
struct script_probes;
struct provider;

enum probe_source {
	SOURCE_DAEMON,       /* BEGIN, END, ERROR, and what the engine reports anyway */
	SOURCE_TIMER,        /* `number` is the period in nanoseconds */
	SOURCE_SAMPLER,      /* likewise */
	SOURCE_SYSTEM_CALLS, /* every thread must stop at each */
	SOURCE_CODE,
};

enum {
	PROBE_BEGIN = 1,
	PROBE_END,
	PROBE_ERROR,
	FIRST_FREE_PROBE_ID = 2000,
};

/* A place in an object, and how the arguments are found there. */
struct probe_code {
	struct image *image;
	uint64_t addr; /* link-time; of the function, for its entry or return */
	uint64_t semaphore;
	uint64_t companion_semaphore; /* of another probe, without which this one is not reached */
	enum consumer_moment moment;
	bool is_ifunc;
	bool is_named; /* exactly, by some description: only then may it have an int3 */
	enum script_condition condition;
	const struct script_operand *operands; /* NULL for the arguments of a call */
	size_t operand_count;
};

/* A probe that fires at several places is one of these for each, all with one id. */
struct probe {
	const struct provider *provider;
	uint32_t id;
	const char *names[VM_NAME_PARTS];
	enum probe_source source;
	uint64_t number; /* the provider's own */
	struct probe_code code;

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
};

typedef VEC(struct probe_object) probe_object_vec;

/* What is known of the targets before they are traced. It must outlive the probes. */
struct probe_targets {
	VEC(pid_t) pids;
	size_t given; /* the first so many are $target; the script itself named the others */
	probe_object_vec objects;
	bool launched; /* so more objects may come */
	bool listing;  /* a description with no provider also matches functions */
};

struct script_probes *probes_create(const struct script *script,
                                    const struct probe_targets *targets);
void probes_free(struct script_probes *probes); /* accepts NULL */

/* For script_compile. */
struct script_environment probes_environment(struct script_probes *probes, bool will_run);

/* Appends every probe so far, in the order of finding. They live as long as the set. */
void probes_all(struct script_probes *probes, probe_vec *out);

/* Whether any description could match in that object, which need not be open yet. */
bool probes_may_lie_in(const struct script_probes *probes, const struct probe_object *object);

/* Appends those that lie in an object. */
void probes_in_object(struct script_probes *probes, const struct probe_object *object,
                      probe_vec *out);

/* These give NULL for a probe that is not enabled. */
const struct probe *probes_by_id(struct script_probes *probes, uint32_t id);
const struct probe *probes_by_offset(struct script_probes *probes, uint32_t offset);

bool probes_use(const struct script_probes *probes, enum probe_source source);
size_t probes_matched(struct script_probes *probes, const struct script_description *description);

/* The first description that can fire only in a traced process, or NULL. */
const struct script_description *probes_need_target(const struct script_probes *probes);

/* From now on, writes each probe into that region of the shared state. */
void probes_publish(struct script_probes *probes, void *region, size_t size);
