#!/usr/bin/env -S sonde -s
/* Where threads wait for mutexes and rwlocks, and for how many nanoseconds. Ctrl-C prints it.
 *
 *     sonde -s lock_waits.d --name memcached
 */
#pragma D option quiet

plockstat$target:::mutex-block,
plockstat$target:::rw-block
{
	self->since = timestamp;
}

plockstat$target:::mutex-blocked,
plockstat$target:::rw-blocked
/self->since/
{
	@waited[ustack(5)] = sum(timestamp - self->since);
	self->since = 0;
}
