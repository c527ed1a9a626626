#include "stats/chance.h"

#include <math.h>

#include "stats/histogram.h"

/* From this variance on, the normal curve is close enough to the exact sum. */
#define LARGE_VARIANCE 100.0
/* Testing the same calls a second time gives luck another try, so the chance from the second test
 * is multiplied by this. */
#define SECOND_LOOK 4.0
#define NEGLIGIBLE 1e-30

static double normal_tail(double deviations)
{
	return erfc(deviations / M_SQRT2) / 2;
}

/* The chance of `least` hits or more when `drawn` of `all` trials are taken. It sums the terms of
 * the hypergeometric distribution from the peak outwards, working out each from the one before. */
static double exact_tail(long double all, long double hits, long double drawn, long double least)
{
	long double peak = floorl((drawn + 1) * (hits + 1) / (all + 2)),
	            others = all - hits - drawn;
	long double total = 1, tail = peak >= least, term = 1;

	for (int step = 0; term > NEGLIGIBLE; step++) {
		long double k = peak + step;

		term *= (hits - k) * (drawn - k) / ((k + 1) * fmaxl(others + k + 1, 1));
		total += term;
		tail += k + 1 >= least ? term : 0;
	}
	term = 1;
	for (int step = 0; term > NEGLIGIBLE; step++) {
		long double k = peak - step;

		term *= k * (others + k) / ((hits - k + 1) * (drawn - k + 1));
		total += term;
		tail += k - 1 >= least ? term : 0;
	}
	return (double)(tail / total);
}

double chance_of_more_hits(struct proportion first, struct proportion second)
{
	long double all = (long double)first.all + second.all,
	            hits = (long double)first.hits + second.hits;

	if (!first.all || !second.all || first.hits > first.all || second.hits > second.all)
		return 1;
	long double share = hits / all;
	double variance = (double)(share * (1 - share) * first.all * second.all / (all - 1));

	if (variance < LARGE_VARIANCE)
		return exact_tail(all, hits, second.all, second.hits);
	return normal_tail((double)(second.hits - share * second.all - 0.5) / sqrt(variance));
}

static struct proportion above(const struct histogram *histogram, unsigned bucket)
{
	struct proportion longer = {.all = histogram->count};

	vec_foreach (bin, &histogram->bins)
		if (bin->bucket > bucket)
			longer.hits = count_add(longer.hits, bin->count);
	return longer;
}

double chance_of_percentile_gap(const struct histogram *fast, uint64_t fast_ns,
                                const struct histogram *slow, uint64_t slow_ns)
{
	unsigned middle = (bucket_of(fast_ns) + bucket_of(slow_ns)) / 2;

	/* A few very long calls can put the middle beyond most of those that got longer. */
	return fmin(chance_of_more_hits(above(fast, middle), above(slow, middle)),
	            SECOND_LOOK * chance_of_more_hits(above(fast, bucket_of(fast_ns)),
	                                              above(slow, bucket_of(fast_ns))));
}

struct spread spread_of(const struct histogram *histogram, uint64_t count, double mean)
{
	struct spread spread = {(double)count, mean,
	                        (double)count_subtract(count, histogram->count) * mean * mean};

	vec_foreach (bin, &histogram->bins) {
		double lo = (double)bucket_lo_ns(bin->bucket),
		       width = (double)bucket_lo_ns(bin->bucket + 1) - lo;
		double distance = lo + width / 2 - mean;

		/* A bucket's durations are taken to be spread evenly over it. */
		spread.squares += (double)bin->count * (distance * distance + width * width / 12);
	}
	return spread;
}

double chance_of_mean_gap(struct spread a, struct spread b, double freedom)
{
	if (a.count < 2 || b.count < 2 || freedom < 1)
		return 1;
	/* A small sample may have missed the long calls, so the pooled spread of both samples is
	 * used if it is larger. */
	double own = a.squares / (a.count - 1) / a.count + b.squares / (b.count - 1) / b.count;
	double pooled =
	        (a.squares + b.squares) / (a.count + b.count - 2) * (1 / a.count + 1 / b.count);
	double t_squared = pow(a.mean - b.mean, 2) / fmax(fmax(own, pooled), NEGLIGIBLE);

	/* Wallace's bound turns t into the deviations of a normal curve. */
	return normal_tail(sqrt((freedom - 0.5) * log1p(t_squared / freedom)));
}
