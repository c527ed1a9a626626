/* Serves each request in a child of its own, and prints the seconds that all of them took. */
#include "check.h"

enum {
	REQUESTS = 500,
	LINES = 200
};

static void answer(int fd)
{
	FILE *out = fdopen(fd, "w");

	for (int i = 0; i < LINES; i++)
		fprintf(out, "line %d of %s\n", i, "the answer");
	CHECK(fclose(out) == 0);
}

TRACED void serve_request(void)
{
	char bytes[8192];
	int ends[2];

	CHECK(pipe(ends) == 0);
	pid_t child = fork();

	if (!child) {
		answer(ends[1]);
		_exit(0);
	}
	close(ends[1]);
	while (read(ends[0], bytes, sizeof(bytes)) > 0)
		continue;
	close(ends[0]);
	reap(child);
}

int main(void)
{
	long began_ns = now_ns();

	for (int i = 0; i < REQUESTS; i++)
		serve_request();
	printf("real %f\n", (double)(now_ns() - began_ns) / 1e9);
}
