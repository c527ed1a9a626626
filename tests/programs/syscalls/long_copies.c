/* Makes system calls that run for long without sleeping, between bursts of calls of `hot`. A stop
 * would cut each short. Each must move all of its bytes, and leave its arguments as they were. */
#include "check.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

enum {
	SIZE = 2 << 20,
	ROUNDS = 60
};

static char pattern[SIZE], bytes[SIZE];
static int sockets[2];

TRACED long hot(long n)
{
	FILLER();
	return n + 1;
}

static long call(long number, long a, long b, long c, long d, long e)
{
	register long r10 __asm__("r10") = d;
	register long r8 __asm__("r8") = e;
	register long r9 __asm__("r9") = 0;
	long rdi = a, rsi = b, rdx = c;

	__asm__ volatile("syscall"
	                 : "+a"(number), "+D"(rdi), "+S"(rsi), "+d"(rdx), "+r"(r10), "+r"(r8)
	                 : "r"(r9)
	                 : "rcx", "r11", "memory");
	CHECK(rdi == a && rsi == b && rdx == c && r10 == d && r8 == e);
	for (long i = 0; i < 20000; i++)
		CHECK(hot(i) == i + 1);
	return number;
}

static void check_copy(int file)
{
	CHECK(pread(file, bytes, SIZE, 0) == SIZE && !memcmp(bytes, pattern, SIZE));
	CHECK(lseek(file, 0, SEEK_END) == SIZE && !ftruncate(file, 0) && !lseek(file, 0, SEEK_SET));
}

static void *receive(void *unused)
{
	static char received[SIZE];

	for (int round = 0; round < ROUNDS; round++)
		CHECK(recv(sockets[0], received, SIZE, MSG_WAITALL) == SIZE &&
		      !memcmp(received, pattern, SIZE));
	return unused;
}

int main(void)
{
	int from = memfd_create("from", 0), to = memfd_create("to", 0);
	int zero = open("/dev/zero", O_RDONLY);

	CHECK(call(SYS_getrandom, (long)pattern, SIZE, 0, 0, 0) == SIZE);
	CHECK(write(from, pattern, SIZE) == SIZE && !socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	pthread_t receiver = start_thread(receive, 0);

	for (int round = 0; round < ROUNDS; round++) {
		off_t at[3] = {0};

		CHECK(call(SYS_sendfile, to, from, (long)&at[0], 2L * SIZE, 0) == SIZE);
		check_copy(to);
		CHECK(call(SYS_copy_file_range, from, (long)&at[1], to, 0, SIZE) == SIZE);
		check_copy(to);
		CHECK(call(SYS_sendfile, sockets[1], from, (long)&at[2], SIZE, 0) == SIZE);
		CHECK(call(SYS_read, zero, (long)bytes, SIZE, 0, 0) == SIZE);
		CHECK(!bytes[0] && !memcmp(bytes, bytes + 1, SIZE - 1));
		CHECK(call(SYS_getrandom, (long)bytes, SIZE / 4, 0, 0, 0) == SIZE / 4);
	}
	join_thread(receiver);
}
