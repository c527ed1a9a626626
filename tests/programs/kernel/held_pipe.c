/* One thread holds a pipe's mutex, since the page that it writes from is not there, and another
 * waits for the mutex. The first line of input lets the page come, and the waiter's own measure of
 * its wait is printed. With "early", the wait begins before "ready"; otherwise at a line before. */
#include "check.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

enum {
	PAGE = 4096
};

static int ends[2];
static char *page;
static _Atomic pid_t waiter_tid, holder_tid;
static uint64_t waited_ns;

static TRACED void *hold_the_pipe(void *unused)
{
	holder_tid = gettid();
	CHECK(write(ends[1], page, PAGE) == PAGE);
	return unused;
}

static TRACED void *wait_for_the_pipe(void *unused)
{
	char byte;
	uint64_t start_ns = now_ns();

	waiter_tid = gettid();
	CHECK(read(ends[0], &byte, 1) == 1);
	waited_ns = now_ns() - start_ns;
	return unused;
}

static bool is_waiting(void)
{
	char path[64], text[512] = "";

	snprintf(path, sizeof(path), "/proc/self/task/%d/wchan", waiter_tid);
	int fd = open(path, O_RDONLY);
	bool has_read = fd >= 0 && read(fd, text, sizeof(text) - 1) > 0;

	if (fd >= 0)
		close(fd);
	return has_read && strstr(text, "pipe_read");
}

int main(int argc, char **argv)
{
	bool is_early = argc > 1 && strcmp(argv[1], "early") == 0;
	int faults = (int)syscall(SYS_userfaultfd, 0);
	struct uffd_msg message;
	pthread_t holder, waiter;

	setvbuf(stdout, NULL, _IOLBF, 0);
	page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct uffdio_range range = {(uintptr_t)page, PAGE};

	CHECK(pipe(ends) == 0 &&
	      ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0);
	CHECK(ioctl(faults, UFFDIO_REGISTER,
	            &(struct uffdio_register){.range = range,
	                                      .mode = UFFDIO_REGISTER_MODE_MISSING}) == 0);
	if (!is_early) {
		puts("ready");
		CHECK(await_line());
	}
	pthread_create(&holder, NULL, hold_the_pipe, NULL);
	CHECK(read(faults, &message, sizeof(message)) == sizeof(message));
	pthread_create(&waiter, NULL, wait_for_the_pipe, NULL);
	while (!is_waiting())
		usleep(1000);
	usleep(300000);
	printf("holder %d waiter %d\n%s\n", holder_tid, waiter_tid, is_early ? "ready" : "done");
	CHECK(await_line());
	CHECK(ioctl(faults, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){.range = range}) == 0);
	pthread_join(holder, NULL);
	pthread_join(waiter, NULL);
	printf("waited %llu\ndone\n", (unsigned long long)waited_ns);
	return getchar() != EOF;
}
