#!/usr/bin/env -S sonde -s
/* How long system calls take. A call that has to stop seems some microseconds longer.
 *
 *     sonde -s syscall-latency.d -c 'sleep 0.1'
 */
#pragma D option quiet

syscall:::entry
{
	self->began = timestamp;
}

syscall:::return
/self->began/
{
	@ns[probefunc] = quantize(timestamp - self->began);
	self->began = 0;
}
