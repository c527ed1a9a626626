#!/usr/bin/env -S sonde -s
/* The ten files with the most bytes read and written, every ten seconds and at the end.
 *
 *     sonde -s busiest-files.d -c 'tar -cf /tmp/doc.tar /usr/share/doc/libc6'
 */
#pragma D option quiet
#pragma D option aggsortrev

io:::done
{
	@bytes[args[2]->fi_pathname] = sum(args[0]->b_bcount);
}

tick-10s,
END
{
	printf("%Y\n%12s %s\n", walltimestamp, "BYTES", "FILE");
	trunc(@bytes, 10);
	printa("%@12d %s\n", @bytes);
	trunc(@bytes);
}
