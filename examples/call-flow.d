#!/usr/bin/env -S sonde -s
/* The calls beneath the function $1, within the modules that match $2.
 *
 *     sonde -s call-flow.d -c './digest 100 1' MD5_Final 'libc*'
 */
#pragma D option flowindent

pid$target::$1:entry
{
	self->depth++;
}

pid$target:$2::entry,
pid$target:$2::return
/self->depth/
{
}

pid$target::$1:return
/self->depth/
{
	self->depth--;
}
