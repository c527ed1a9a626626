/* Small macros for any code, hosted or freestanding. */
#pragma once

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b) ((a) > (b) ? (a) : (b))
#define ALIGN_UP(value, unit) (((value) + (unit)-1) / (unit) * (unit))
#define ALIGN_DOWN(value, unit) ((value) / (unit) * (unit))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b))) /* for qsort */
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
