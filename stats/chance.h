/* How likely a difference between two samples is by chance alone, if both come from one source.
 * Each function gives the one-sided probability, from 0 to 1. */
#pragma once
#include <stdint.h>

struct histogram;

/* Of `all` trials, `hits` had some property. */
struct proportion {
	uint64_t hits, all;
};

/* That the second has as many of the hits as it has, or more: Fisher's exact test. */
double chance_of_more_hits(struct proportion first, struct proportion second);

/* That `slow` has so many more of its durations above the other's percentile, or above the middle
 * between the two. It assumes nothing about the shape of the histograms. */
double chance_of_percentile_gap(const struct histogram *fast, uint64_t fast_ns,
                                const struct histogram *slow, uint64_t slow_ns);

struct spread {
	double count, mean;
	double squares; /* the sum of the squared distances from the mean */
};

/* Of `count` durations with that mean. Those that the histogram lacks are taken as 0. */
struct spread spread_of(const struct histogram *histogram, uint64_t count, double mean);

/* That the means lie so far apart, by Student's t with that many degrees of freedom. */
double chance_of_mean_gap(struct spread a, struct spread b, double freedom);
