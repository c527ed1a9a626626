/* The target's vital signs over time, and its threads: what each has been doing, and which are
 * idle. It starts zeroed. */
#pragma once
#include "analyses/watch/vitals.h"
#include "ui/top/state/samples.h"

/* These follow enum vital. */
enum {
	READING_RESIDENT_BYTES = VITAL_COUNT,
	READING_TURNS,
	READING_VALUES
};

struct reading {
	uint64_t time_ns, values[READING_VALUES];
};

struct readings {
	struct reading first;
	VEC(struct reading) recent; /* the oldest first */
};

/* Ignores one that is no later than the last. */
void readings_add(struct readings *readings, struct reading reading);

/* By how much a value has changed each second. NAN until there are two readings. */
double readings_rate(const struct readings *readings, enum window window, size_t value);

struct thread_row {
	pid_t pid, tid; /* a tid of 0 stands for samples that have no thread */
	char name[64];
	struct readings readings;
	bool is_alive;

	/* What threads_judge finds. The pointers last until the samples change. */
	struct thread_tally {
		uint64_t samples, by_doing[DOING_STUCK + 1];
		size_t places;
		struct thread_place {
			const struct report_sample *sample; /* one of them; NULL if there is none */
			enum doing doing;
			uint64_t samples;
		} commonest, commonest_at_work;
		bool is_still;     /* it has not left one wait, while other threads work */
		bool is_idle;      /* that, or it nearly always waits for work */
		bool mostly_waits; /* for work */
	} tally;
};

struct threads {
	struct readings process;
	uint64_t processes;
	struct map rows; /* by tid */
	uint64_t span;   /* the samples of a thread that has lived throughout the window */
	size_t idle;     /* how many of the living are */
	bool are_all_idle;
	bool has_spare_time; /* a thread that is not idle mostly waits */
};

void threads_read(struct threads *threads, const struct vitals *vitals);

/* For a saved report, all of whose sampled threads count as alive. */
void threads_name(struct threads *threads, const struct samples *samples,
                  const struct report *report);

/* Tallies the samples, and decides which threads are idle. */
void threads_judge(struct threads *threads, const struct samples *samples, enum window window);

/* Whether a sample is the wait of a goroutine or thread that mostly waits, while there is work. */
bool threads_hide(const struct threads *threads, const struct report_sample *sample,
                  enum doing doing);

void threads_zero(struct threads *threads);
void threads_release(struct threads *threads);
