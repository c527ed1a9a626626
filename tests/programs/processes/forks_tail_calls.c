/* Each line makes a child, which makes a tail call through a pointer. The parent never does. */
#include "check.h"

TRACED static long handler(long request)
{
	return request * request + 12345;
}

static long (*volatile chosen)(long) = handler;

TRACED long dispatch(long request)
{
	return chosen(request);
}

int main(void)
{
	for (announce_ready(); await_line(); announce_done()) {
		pid_t child = fork();

		if (!child)
			_exit(dispatch(2) != 12349);
		reap(child);
	}
	return 0;
}
