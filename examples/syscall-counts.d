#!/usr/bin/env -S sonde -s
/* System calls, counted by name.
 *
 *     sonde -s syscall-counts.d -c 'ls -l'
 */
#pragma D option quiet

syscall:::entry
{
	@calls[probefunc] = count();
}
