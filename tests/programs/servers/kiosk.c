/* A program whose time goes to known places, for the viewer's Overview. One thread computes in
 * add_up, one waits in ask_supplier for answers that come slowly over a socket, and four wait for
 * work that never comes. With the argument "workers", two children do the computing instead, and
 * the parent only waits. Each line of input is a command, answered with "done":
 *   leak  starts a thread that loses memory in keep_receipt
 *   exit  exits with status 7 */
#include "check.h"

#include <sys/socket.h>
#include <sys/un.h>

static pthread_mutex_t bell_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t bell = PTHREAD_COND_INITIALIZER;
static const struct sockaddr_un supplier_address = {AF_UNIX, "supplier.sock"};
static void *volatile last_receipt;

TRACED void add_up(void)
{
	/* clang-format off */
	for (volatile long i = 0; i < 2000000; i++) {} /* the hot line */
	/* clang-format on */
}

TRACED void *cashier(void *unused)
{
	prctl(PR_SET_NAME, "cashier");
	for (;; sleep_us(2000))
		add_up();
	return unused;
}

TRACED void ask_supplier(int fd)
{
	char byte = 0;

	CHECK(write(fd, &byte, 1) == 1);
	CHECK(read(fd, &byte, 1) == 1);
}

TRACED void *buyer(void *unused)
{
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);

	prctl(PR_SET_NAME, "buyer");
	CHECK(connect(fd, (const struct sockaddr *)&supplier_address, sizeof supplier_address) ==
	      0);
	for (;;)
		ask_supplier(fd);
	return unused;
}

TRACED void *supplier(void *listener)
{
	int fd = accept((int)(long)listener, NULL, NULL);

	for (char byte; read(fd, &byte, 1) == 1;) {
		sleep_us(50000);
		CHECK(write(fd, &byte, 1) == 1);
	}
	return NULL;
}

TRACED void *stand_by(void *unused)
{
	prctl(PR_SET_NAME, "\033[2Jspare\xff");
	pthread_mutex_lock(&bell_lock);
	for (;;)
		pthread_cond_wait(&bell, &bell_lock);
	return unused;
}

TRACED void keep_receipt(void)
{
	last_receipt = malloc(64 << 10);
	CHECK(last_receipt);
}

TRACED void *leak(void *unused)
{
	for (int i = 0; i < 20000; i++, sleep_us(10000))
		keep_receipt();
	return unused;
}

static void start_threads(void)
{
	int listener = socket(AF_UNIX, SOCK_STREAM, 0);

	CHECK(bind(listener, (const struct sockaddr *)&supplier_address, sizeof supplier_address) ==
	      0);
	CHECK(listen(listener, 1) == 0);
	start_thread(supplier, listener);
	start_thread(buyer, 0);
	start_thread(cashier, 0);
	for (int i = 0; i < 4; i++)
		start_thread(stand_by, 0);
}

static void start_workers(void)
{
	for (int i = 0; i < 2; i++) {
		if (fork() == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			cashier(NULL);
		}
	}
}

int main(int argc, char **argv)
{
	char line[32];

	(void)argc;
	(has_argument(argv, "workers") ? start_workers : start_threads)();
	announce_ready();
	while (fgets(line, sizeof line, stdin)) {
		if (!strcmp(line, "leak\n"))
			start_thread(leak, 0);
		else if (!strcmp(line, "exit\n"))
			exit(7);
		announce_done();
	}
	return 0;
}
