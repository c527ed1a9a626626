#!/usr/bin/env -S sonde -s
/* The pauses of a Java program for garbage collection, in microseconds.
 *
 *     sonde -s java-gc-pauses.d -c 'java Digests.java'
 */
#pragma D option quiet

/* One collection may start another, in the same pause. */
hotspot$target:::gc-begin
/self->depth++ == 0/
{
	self->began = timestamp;
}

hotspot$target:::gc-end
/self->depth && --self->depth == 0/
{
	this->us = (timestamp - self->began) / 1000;
	@us = quantize(this->us);
	@pauses = count();
	@total = sum(this->us);
}

END
{
	printa(@us);
	printa("%@d pauses, %@d us in all\n", @pauses, @total);
}
