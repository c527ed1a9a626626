#!/usr/bin/env -S sonde -s
/* The five stacks that were most often on a CPU, the hottest last.
 *
 *     sonde -s hot-stacks.d -c './digest 100000 2000'
 */
#pragma D option quiet

profile-997
{
	@samples[ustack()] = count();
}

END
{
	trunc(@samples, 5);
}
