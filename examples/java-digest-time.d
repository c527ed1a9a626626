#!/usr/bin/env -S sonde -s
/* The calls of java.security.MessageDigest's methods, and the time in them with what they call.
 * A method's class and name come as addresses with lengths.
 *
 *     sonde -s java-digest-time.d -c 'java -XX:+DTraceMethodProbes Digests.java'
 */
#pragma D option quiet

inline string digest_class = "java/security/MessageDigest";

hotspot$target:::method-entry
/arg2 == strlen(digest_class) && copyinstr(arg1, arg2) == digest_class/
{
	self->began[++self->depth] = timestamp;
}

hotspot$target:::method-return
/self->depth && arg2 == strlen(digest_class) && copyinstr(arg1, arg2) == digest_class/
{
	this->method = copyinstr(arg3, arg4);
	@calls[this->method] = count();
	@ns[this->method] = sum(timestamp - self->began[self->depth]);
	self->began[self->depth--] = 0;
}

END
{
	printf("%-24s %10s %14s\n", "METHOD", "CALLS", "NS");
	printa("%-24s %@10d %@14d\n", @calls, @ns);
}
