#!/usr/bin/env -S sonde -s
/* Only the system calls that fail, with their arguments. What is recorded at the entry is kept in
 * a speculation until the result is known.
 *
 *     sonde -s failing-calls.d -c 'cat /no/such/file'
 */
#pragma D option quiet
#pragma D option nspec=256
#pragma D option specsize=4k

syscall:::entry
/probefunc != "exit" && probefunc != "exit_group"/
{
	self->call = speculation();
	speculate(self->call);
	printf("%s(%#x, %#x, %#x)", probefunc, arg0, arg1, arg2);
}

syscall:::return
/self->call/
{
	speculate(self->call);
	printf(" failed with errno %d\n", errno);
}

syscall:::return
/self->call/
{
	if (errno)
		commit(self->call);
	else
		discard(self->call);
	self->call = 0;
}
