#!/usr/bin/env -S sonde -s
/* How much each write(2) asks for.
 *
 *     sonde -s write-sizes.d -c 'ls -l'
 */
#pragma D option quiet

syscall::write:entry
{
	@sizes = quantize(arg2);
	@least = min(arg2);
	@most = max(arg2);
	@mean = avg(arg2);
}

END
{
	printa(@sizes);
	printa("bytes: min %@d, max %@d, avg %@d\n", @least, @most, @mean);
}
