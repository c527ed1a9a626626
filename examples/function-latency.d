#!/usr/bin/env -S sonde -s
/* How long the functions that match $1 take, in nanoseconds.
 *
 *     cc -O2 digest.c -o digest -lcrypto
 *     sonde -s function-latency.d -c './digest 100 1000' MD5_Update
 */
#pragma D option quiet

pid$target::$1:entry
{
	self->t = timestamp;
}

pid$target::$1:return
/self->t/
{
	@[probefunc] = quantize(timestamp - self->t);
	self->t = 0;
}
