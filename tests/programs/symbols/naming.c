/* With naming_other.c: same-named statics, an alias, and functions that are also, or only, inlined.
 */
#include "check.h"

long other_file(long n);

TRACED static long twin(long n)
{
	return n + 1;
}

TRACED long original(long n)
{
	return n + 2;
}

long original_alias(long n) __attribute__((alias("original")));

static inline __attribute__((always_inline)) long only_inlined(long n)
{
	return original(n) * 3;
}

inline __attribute__((always_inline)) long also_inlined(long n)
{
	return twin(n) * 5;
}

extern long also_inlined(long n);

int main(void)
{
	long (*volatile pointer)(long) = also_inlined;

	for (long n = 0; n < 10; n++) {
		CHECK(also_inlined(n) == pointer(n));
		CHECK(only_inlined(n) == original_alias(n) * 3);
		CHECK(other_file(n) == n + 3);
	}
}
