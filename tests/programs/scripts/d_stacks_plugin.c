/* A library for d_stacks.c. With another ROOM, it has the same addresses but a frame of another
 * size.
 */
#include "check.h"

#ifndef ROOM
#define ROOM 200
#endif

void pass_through(void (*next)(void));

void pass_through(void (*next)(void))
{
	char bytes[ROOM], *start = bytes;

	KEEP(start);
	next();
	KEEP(start);
}
