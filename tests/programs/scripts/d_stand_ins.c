/* Makes the calls that scripts for Solaris know by other names, with the flags that tell them
 * apart. It starts two threads and three processes. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void *rest(void *unused)
{
	return unused;
}

int main(int argc, char **argv)
{
	char opened[] = "/no/opened", followed[] = "/no/followed", link[] = "/no/link";
	struct stat status;
	pthread_t thread;
	pid_t child;

	if (argc > 1)
		return 0;
	syscall(SYS_openat, AT_FDCWD, opened, O_WRONLY);
	syscall(SYS_open, opened, O_RDWR);
	syscall(SYS_newfstatat, AT_FDCWD, followed, &status, 0);
	syscall(SYS_newfstatat, AT_FDCWD, link, &status, AT_SYMLINK_NOFOLLOW);
	syscall(SYS_newfstatat, 777, "", &status, AT_EMPTY_PATH);
	for (int i = 0; i < 2; i++) {
		if (pthread_create(&thread, NULL, rest, NULL) || pthread_join(thread, NULL))
			return 1;
		if (fork() == 0)
			_exit(0);
		wait(NULL);
	}
	return posix_spawn(&child, argv[0], NULL, NULL, (char *[]){argv[0], "child", NULL},
	                   environ) ||
	       wait(NULL) != child;
}
