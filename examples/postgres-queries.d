#!/usr/bin/env -S sonde -s
/* How long each of PostgreSQL's queries takes, in microseconds. Name the postmaster: each
 * connection is a child of it.
 *
 *     sudo -u postgres sonde -s postgres-queries.d -p "$(pgrep -o -x postgres)"
 */
#pragma D option quiet
#pragma D option follow

postgresql$target:::query-start
{
	self->began = timestamp;
}

postgresql$target:::query-done
/self->began/
{
	@us[copyinstr(arg0)] = quantize((timestamp - self->began) / 1000);
	self->began = 0;
}
