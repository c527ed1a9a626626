#!/usr/bin/env -S sonde -s
/* Tells a program that it runs on another system.
 *
 *     sonde -w -s fake-uname.d -c 'uname -sr'
 */
#pragma D option quiet

syscall::uname:entry
{
	self->names = (struct utsname *)arg0;
}

syscall::uname:return
/self->names && !errno/
{
	copyoutstr("SunOS", (uintptr_t)self->names->sysname, 65);
	copyoutstr("5.10", (uintptr_t)self->names->release, 65);
	self->names = NULL;
}
