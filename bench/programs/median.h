#pragma once
#include <stdlib.h>

static inline int compare_samples(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

/* Sorts the samples. */
static inline double median(double *samples, size_t count)
{
	qsort(samples, count, sizeof *samples, compare_samples);
	return samples[count / 2];
}
