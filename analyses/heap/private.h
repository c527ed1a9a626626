/* The inside of the heap analysis. The targets keep the accounts, in the shared tables. This side
 * chooses the probes, names stacks, watches the resident set and writes the report. */
#pragma once
#include <pthread.h>

#include "agent/consumers/heap.h"
#include "analyses/heap/service.h"
#include "daemon/service.h"
#include "report/kinds/heap.h"
#include "stacks/tree.h"
#include "stats/heap/tables.h"

struct pattern;

/* A function that --alloc or --free names. */
struct pool_function {
	struct pattern *pattern;
	union heap_probe probe;
	bool matched;
};

struct heap_process {
	uint32_t space;                   /* 0 until one of its threads has asked */
	uint64_t first_bytes, last_bytes; /* of resident memory */
	bool is_loading, has_ended;
};

/* Live memory over time, in a bounded number of points. */
struct heap_growth {
	heap_points points;
	uint64_t step_ns;
};

struct heap {
	struct host *host;
	struct engine *engine;
	uint32_t instance;
	struct heap_constants constants;
	struct heap_accounts accounts;
	struct stack_tree *stacks;
	bool shows_native;
	bool sees_start; /* it was open before its program began */

	/* The engine's callbacks touch these too. */
	pthread_mutex_t mutex;
	VEC(struct pool_function) pool_functions;
	struct dict probed;    /* the names of the probed functions; see heap_probe's `name` */
	report_strings missed; /* warnings about those that could not be */
	const char *collector; /* whose garbage-collected heap a process has, or NULL */
	bool has_traps;
	struct map processes; /* struct heap_process by pid */
	pid_t last_ended;     /* one that is among them although it has ended, or 0 */
	VEC(uint32_t) spare_spaces;
	uint32_t space_count, thread_count;
	uint64_t threads_seen, processes_seen;
	uint64_t ended_growth_bytes; /* of the resident sets of processes that have been dropped */
	struct map ended_ages;       /* of the blocks that those left: struct histogram by tally */

	/* Only the daemon's event loop touches these. */
	struct heap_growth growth;
	uint64_t armed_ns; /* the times in a report count from here */
	uint64_t stop_ns;  /* 0 until the trace has ended */
};

uint64_t heap_now_ns(const struct heap *heap); /* since it was opened */

/* ---- command.c ---- */

uint64_t heap_sample_bytes(const struct heap_config *config);

/* Parses FUNCTION[@ARGUMENT]. The caller frees the pattern, which is NULL on failure. */
struct pool_function heap_parse_pool_function(const char *text, enum heap_action action,
                                              struct error *err);

/* ---- allocators.c: the functions of the allocators that sonde knows ---- */

struct allocator_function {
	char *name;
	uint64_t addr;
	union heap_probe probe;
};

typedef VEC(struct allocator_function) allocator_functions;

/* Appends those that the image defines. An address may come several times. */
void allocators_find(struct image *img, bool is_program, allocator_functions *out);

bool allocators_is_library(const char *path); /* one that holds an allocator and nothing else */
bool allocators_is_wrapper(const char *name); /* a language's own way to call the allocator */

/* ---- probes.c: engine callbacks ---- */

void heap_choose(void *context, struct choice *choice);
void heap_on_placed(void *context, const struct consumer *consumer, const struct verdict *verdict);

/* ---- stacks.c ---- */

uint32_t heap_learn_stack(struct heap *heap, struct tracee *tracee, const uint64_t args[4]);
stack_tree_editor heap_edit_stack; /* its context is the struct heap */

/* Now and then, lets go of the files that no traced process has loaded any more. */
void heap_release_files(struct heap *heap);

/* ---- processes.c: their threads, their ends and their resident sets ---- */

void heap_learn_thread(struct heap *heap, struct tracee *tracee, uint64_t owner);
void heap_on_life(void *context, struct tracee *tracee, enum life_event event, long detail);

/* Notes the resident sets that the running processes start from. */
void heap_note_processes(struct heap *heap);

void heap_read_resident(struct heap *heap);
void heap_track_growth(struct heap *heap); /* adds a point, if one is due */

/* Whether a point should be added now. It makes room for one. */
bool heap_growth_is_due(struct heap_growth *growth, uint64_t now_ns);
void heap_growth_copy(const struct heap_growth *growth, heap_points *out);

/* Fills in the growth over time and the resident set. */
void heap_report_growth(struct heap *heap, struct report_heap *figures);
void heap_free_processes(struct heap *heap);

/* ---- sites.c: the part of a report that comes from the shared tables ---- */

/* Gives the frames of a stack's id, which the caller frees. */
typedef report_stack heap_stack_namer(void *context, uint32_t stack);

/* Adds a block to a map of struct histogram by tally. */
void heap_add_age(struct map *ages, const struct heap_block *block, uint64_t bytes,
                  uint64_t now_ns);
void heap_free_ages(struct map *ages);

/* The tallies of one stack and tag, before the stack is named. */
struct heap_group {
	uint32_t stack;
	bool is_named;
	struct report_heap_site site;
};

typedef VEC(struct heap_group) heap_group_vec;

struct heap_groups {
	heap_group_vec list;
	struct map numbers;
};

/* The site of a group, which is made if need be. It moves at the next call. */
struct report_heap_site *heap_group(struct heap_groups *groups, uint32_t stack, uint32_t tag);
void heap_add_tally(struct report_heap_site *site, const struct heap_tally *tally,
                    int64_t peak_bytes, const struct histogram *ages);

/* Turns the groups into sites and totals, and frees them. */
void heap_name_groups(struct heap_groups *groups, bool brief, heap_stack_namer *name, void *context,
                      struct report_heap *figures);

/* Fills in the sites, the totals and the peak, in figures that have none yet. */
void heap_report_sites(struct heap *heap, bool brief, heap_stack_namer *name, void *context,
                       struct report_heap *figures);

/* ---- report.c ---- */

/* Makes the report's counts of losses those of the tables. */
void heap_report_losses(const struct heap_tables *tables, struct report *report);

/* The figures so far, with the stacks named by the caller. */
void heap_report(struct heap *heap, bool brief, heap_stack_namer *name, void *context,
                 struct report *report);

/* ---- salvage.c: calls of the service ---- */

void heap_save(void *self, struct report *report, struct buffer *notes);
bool heap_salvage(const struct salvage *from, struct report *report);
