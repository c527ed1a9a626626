#include "stats/histogram.h"

#include <math.h>
#include <string.h>

#include "base/macros.h"

/* The index of the first bin at or after bucket. */
static size_t find_bin(const struct histogram *histogram, unsigned bucket)
{
	size_t lo = 0, hi = histogram->bins.count;

	if (hi && histogram->bins.items[hi - 1].bucket < bucket)
		return hi;
	while (lo < hi) {
		size_t middle = lo + (hi - lo) / 2;

		if (histogram->bins.items[middle].bucket < bucket)
			lo = middle + 1;
		else
			hi = middle;
	}
	return lo;
}

void histogram_add_bucket(struct histogram *histogram, unsigned bucket, uint64_t count)
{
	if (!count)
		return;
	bucket = MIN_OF(bucket, BUCKET_COUNT - 1U);

	size_t at = find_bin(histogram, bucket);

	if (at == histogram->bins.count || histogram->bins.items[at].bucket != bucket) {
		vec_reserve(&histogram->bins, histogram->bins.count + 1);
		memmove(&histogram->bins.items[at + 1], &histogram->bins.items[at],
		        (histogram->bins.count++ - at) * sizeof(struct histogram_bin));
		histogram->bins.items[at] = (struct histogram_bin){.bucket = bucket};
	}
	histogram->bins.items[at].count = count_add(histogram->bins.items[at].count, count);
	histogram->count = count_add(histogram->count, count);
}

void histogram_add(struct histogram *histogram, uint64_t ns, uint64_t count)
{
	histogram_add_bucket(histogram, bucket_of(ns), count);
}

/* Adds to the bins that `into` has, and returns how many it lacks. */
static size_t add_to_shared_bins(struct histogram *into, const struct histogram *from)
{
	struct histogram_bin *bins = into->bins.items;
	size_t at = 0, count = into->bins.count, lacking = 0;

	vec_foreach (bin, &from->bins) {
		while (at < count && bins[at].bucket < bin->bucket)
			at++;
		if (at < count && bins[at].bucket == bin->bucket) {
			bins[at].count = count_add(bins[at].count, bin->count);
			at++;
		} else {
			lacking++;
		}
	}
	return lacking;
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
	size_t old = into->bins.count;
	size_t end = old + (old ? add_to_shared_bins(into, from) : from->bins.count);

	into->count = count_add(into->count, from->count);
	if (end == old)
		return;
	vec_reserve(&into->bins, end);
	into->bins.count = end;

	/* The bins are filled from the top down, so that each moves only once. */
	struct histogram_bin *bins = into->bins.items;

	if (!old) {
		memcpy(bins, from->bins.items, end * sizeof(*bins));
		return;
	}
	for (size_t next = from->bins.count; end > old;) {
		struct histogram_bin bin = from->bins.items[--next];

		while (old && bins[old - 1].bucket > bin.bucket)
			bins[--end] = bins[--old];
		if (!old || bins[old - 1].bucket != bin.bucket)
			bins[--end] = bin;
	}
}

void histogram_subtract(struct histogram *histogram, const struct histogram *earlier)
{
	size_t kept = 0, at = 0;

	histogram->count = 0;
	for (size_t i = 0; i < histogram->bins.count; i++) {
		struct histogram_bin bin = histogram->bins.items[i];

		while (at < earlier->bins.count && earlier->bins.items[at].bucket < bin.bucket)
			at++;
		if (at < earlier->bins.count && earlier->bins.items[at].bucket == bin.bucket)
			bin.count = count_subtract(bin.count, earlier->bins.items[at].count);
		if (bin.count)
			histogram->bins.items[kept++] = bin;
		histogram->count = count_add(histogram->count, bin.count);
	}
	histogram->bins.count = kept;
}

static uint64_t bucket_middle_ns(unsigned bucket)
{
	return (bucket_lo_ns(bucket) + bucket_lo_ns(bucket + 1)) / 2;
}

uint64_t histogram_percentile(const struct histogram *histogram, double percent)
{
	long double rank = ceill((long double)histogram->count * percent / 100);
	uint64_t seen = 0;

	vec_foreach (bin, &histogram->bins) {
		seen = count_add(seen, bin->count);
		if (seen >= rank || bin == vec_last(&histogram->bins))
			return bucket_middle_ns(bin->bucket);
	}
	return 0;
}

void histogram_octaves(const struct histogram *histogram, uint64_t counts[OCTAVE_COUNT])
{
	memset(counts, 0, OCTAVE_COUNT * sizeof(counts[0]));
	vec_foreach (bin, &histogram->bins) {
		uint64_t *count = &counts[octave_of_bucket(bin->bucket)];

		*count = count_add(*count, bin->count);
	}
}

void histogram_free(struct histogram *histogram)
{
	vec_free(&histogram->bins);
	histogram->count = 0;
}
