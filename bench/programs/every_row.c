/* Calls each of the first thousand functions of many.S about fifty times a second. */
#include "check.h"

extern long (*const many[])(long);

int main(void)
{
	announce_ready();
	for (;; sleep_us(20000))
		for (long i = 0; i < 1000; i++)
			CHECK(many[i](i) == i + 1);
}
