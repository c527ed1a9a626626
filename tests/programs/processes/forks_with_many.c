/* Forks children of a process that has many probes. Each line makes three, one after another, and
 * each process calls every function once. The arguments:
 *   clean   the children check that their code is as it was before the attach
 *   patch   the program changes its own code, among the probes, before each child
 *   move    the program has moved that code to anonymous memory, as some do for huge pages
 *   linger  the children live on, and call the functions again when the input ends */
#include "check.h"
#include <sys/mman.h>

extern long (*const parts[1000])(long);
extern uint8_t parts_start[], parts_end[];
int unprobed(void);

static uint8_t *original;
static size_t size;

static void call_all(void)
{
	for (long i = 0; i < 1000; i++)
		CHECK(parts[i](i) == i + 1);
}

static void protect(int protection)
{
	CHECK(mprotect(parts_start, size, protection) == 0);
}

static void move_code(void)
{
	CHECK(mmap(parts_start, size, PROT_READ | PROT_WRITE,
	           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == parts_start);
	memcpy(parts_start, original, size);
	protect(PROT_READ | PROT_EXEC);
}

static void patch_code(uint8_t result)
{
	size_t offset = (uintptr_t)unprobed + 1 - (uintptr_t)parts_start;

	protect(PROT_READ | PROT_WRITE | PROT_EXEC);
	parts_start[offset] = original[offset] = result;
	protect(PROT_READ | PROT_EXEC);
}

int main(int argc, char **argv)
{
	int result = 1, lingers = has_argument(argv, "linger"), ends[2];
	char byte;

	(void)argc;
	size = (uintptr_t)parts_end - (uintptr_t)parts_start;
	original = memcpy(malloc(size), parts_start, size);
	CHECK(pipe(ends) == 0);
	if (has_argument(argv, "move"))
		move_code();
	announce_ready();
	for (; await_line(); announce_done()) {
		for (int round = 0; round < 3; round++) {
			if (round && has_argument(argv, "patch"))
				patch_code((uint8_t)++result);
			pid_t child = fork();

			if (!child) {
				close(ends[1]);
				CHECK(!has_argument(argv, "clean") ||
				      !memcmp(parts_start, original, size));
				CHECK(!lingers || read(ends[0], &byte, 1) == 0);
				call_all();
				_exit(unprobed() != result);
			}
			if (!lingers)
				reap(child);
		}
		call_all();
	}
	close(ends[1]);
	for (int status; wait(&status) > 0;)
		CHECK(status == 0);
}
