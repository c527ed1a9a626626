#!/usr/bin/env -S sonde -s
/* Each file that is opened, with its descriptor or its errno. The path is read at the return, when
 * the kernel has certainly paged it in.
 *
 *     sonde -s files-opened.d -c 'cat /etc/hostname'
 */
#pragma D option quiet

BEGIN
{
	printf("%7s %-16s %4s %5s %s\n", "PID", "COMMAND", "FD", "ERRNO", "PATH");
}

syscall::open:entry,
syscall::creat:entry
{
	self->path = arg0;
}

syscall::openat*:entry
{
	self->path = arg1;
}

syscall::open*:return,
syscall::creat:return
/self->path/
{
	printf("%7d %-16s %4d %5d %s\n", pid, execname, arg0, errno, copyinstr(self->path));
	self->path = 0;
}
