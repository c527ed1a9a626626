/* The vital signs of the traced processes and their threads, read from /proc, and their form on the
 * wire. */
#pragma once
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/map.h"
#include "tracer/proc/files.h"

/* Running totals. Only the difference between two readings means anything. */
enum vital {
	VITAL_CPU_NS,
	VITAL_QUEUED_NS, /* spent waiting for a CPU */
	VITAL_FAULTS,
	VITAL_READ_BYTES, /* from storage */
	VITAL_WRITTEN_BYTES,
	VITAL_COUNT
};

/* Its figures are totals since it began. */
struct thread_vitals {
	pid_t pid, tid;
	char name[64];
	uint64_t cpu_ns, queued_ns;
	uint64_t turns;          /* how often it has been put on a CPU */
	bool is_asleep, is_gone; /* for the reader; the first: it had not run at its last reading */
};

/* Empty when zeroed. */
struct vitals {
	uint64_t time_ns;
	uint64_t totals[VITAL_COUNT];
	uint64_t resident_bytes; /* memory that the processes share counts once */
	uint64_t processes;
	VEC(struct thread_vitals) threads;
};

/* What is kept between readings, so that the totals survive threads and processes that end. It
 * starts zeroed. */
struct vitals_reader {
	struct vitals latest;
	struct map processes; /* by pid */
	size_t readings;
};

/* Brings `latest` up to date. With `follows`, the children that the processes reap count too. */
void vitals_read(struct vitals_reader *reader, const pid_vec *pids, bool follows);
void vitals_reader_free(struct vitals_reader *reader);

json_t *vitals_to_json(const struct vitals *vitals);

/* What is missing or of the wrong type reads as empty. The caller frees `threads`. */
struct vitals vitals_from_json(const json_t *object);
