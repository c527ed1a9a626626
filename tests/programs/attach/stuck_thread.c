/* A thread that cannot be stopped, as one that waits for a disk cannot. A helper process splices
 * from an empty socket, which holds a pipe's lock, and the thread's write to that pipe waits for
 * the lock in state D. SIGUSR1 to the releaser, whose pid is printed first, ends the wait.
 *
 * The line "stick" starts the write, on the main thread if the argument is "alone". The line "load"
 * calls the library that the argument names, "lock" takes ledger_lock once, and any other line
 * makes 100 calls. Each write must return its full count, and is followed by one call. */
#include "check.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>

enum {
	WRITE_BYTES = 1 << 20
};

static int pipe_ends[2], sockets[2];
pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;

TRACED long work(long n)
{
	FILLER();
	return n + 1;
}

/* Functions that are too short for a jump. */
__asm__(".pushsection .text\n"
        ".irp name, tiny_take, tiny_give, tiny_end\n"
        ".type \\name, @function; \\name: ret; .size \\name, 1\n"
        ".endr\n"
        ".popsection");

static void *write_all(void *unused)
{
	static char bytes[WRITE_BYTES];

	CHECK(write(pipe_ends[1], bytes, sizeof bytes) == sizeof bytes);
	CHECK(work(1) == 2);
	puts("written");
	fflush(stdout);
	return unused;
}

/* Once released, it also reads all that comes. */
static void release_on_signal(const sigset_t *set)
{
	char bytes[4096];
	int number;

	close(pipe_ends[1]);
	CHECK(sigwait(set, &number) == 0 && write(sockets[1], "y", 1) == 1);
	while (read(pipe_ends[0], bytes, sizeof bytes) > 0)
		continue;
	_exit(0);
}

static void await_splice(pid_t pid)
{
	char path[64];

	snprintf(path, sizeof path, "/proc/%d/syscall", pid);
	for (long call = 0; call != SYS_splice; sleep_us(1000)) {
		char text[32] = "";
		int fd = open(path, O_RDONLY);

		CHECK(read(fd, text, sizeof text - 1) > 0);
		close(fd);
		call = strtol(text, NULL, 10);
	}
}

static void call_library(const char *path)
{
	long (*function)(long) = (long (*)(long))dlsym(dlopen(path, RTLD_NOW), "work_exported");

	CHECK(function && function(1) == 2);
}

int main(int argc, char **argv)
{
	pthread_t writer = 0;
	char line[16];
	sigset_t set;

	(void)argc;
	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	sigprocmask(SIG_BLOCK, &set, NULL);
	CHECK(!pipe(pipe_ends) && !socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	pid_t releaser = fork();

	if (!releaser)
		release_on_signal(&set);
	pid_t splicer = fork();

	if (!splicer)
		_exit(splice(sockets[0], NULL, pipe_ends[1], NULL, 1, 0) != 1);
	await_splice(splicer);
	printf("%d\n", releaser);
	announce_ready();
	while (fgets(line, sizeof line, stdin)) {
		if (!strcmp(line, "load\n"))
			call_library(argv[1]);
		else if (!strcmp(line, "lock\n"))
			CHECK(!pthread_mutex_lock(&ledger_lock) &&
			      !pthread_mutex_unlock(&ledger_lock));
		else if (strcmp(line, "stick\n") != 0)
			for (long i = 0; i < 100; i++)
				CHECK(work(i) == i + 1);
		else if (has_argument(argv, "alone"))
			write_all(NULL);
		else
			writer = start_thread(write_all, 0);
		announce_done();
	}
	if (writer)
		join_thread(writer);
}
