/* Has generated code, blocks SIGSEGV, and waits for a futex in a page that cannot be read. The
 * kernel's EFAULT must be all that comes of it. */
#include "check.h"
#include <linux/futex.h>
#include <sys/mman.h>

int main(void)
{
	char *code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	sigset_t mask;

	CHECK(code != MAP_FAILED && page != MAP_FAILED);
	sigemptyset(&mask);
	sigaddset(&mask, SIGSEGV);
	CHECK(sigprocmask(SIG_BLOCK, &mask, NULL) == 0);
	await_attach();
	for (int i = 0; i < 3; i++) {
		long result = syscall(SYS_futex, page + 2048, FUTEX_WAIT_BITSET_PRIVATE, 2, NULL,
		                      NULL, FUTEX_BITSET_MATCH_ANY);

		CHECK(result == -1 && errno == EFAULT);
	}
	CHECK(sigprocmask(SIG_BLOCK, NULL, &mask) == 0 && sigismember(&mask, SIGSEGV));
	await_detach();
}
