/* See shipped.c. */
#include "check.h"

#include "shipped.h"

TRACED static void rest(void)
{
	sleep_us(3000);
}

int settle(enum colour colour, int count, const char *label)
{
	rest();
	return count + label[0] + (int)colour;
}
