/* Calls two versions of one of libc's symbols: the old one 3 times and the current one 4. */
#include "check.h"

int old_signal(pthread_cond_t *condition);
__asm__(".symver old_signal, pthread_cond_signal@GLIBC_2.2.5");

int main(void)
{
	static pthread_cond_t current;

	for (int i = 0; i < 3; i++) {
		pthread_cond_t *old = calloc(1, sizeof *old);

		CHECK(old_signal(old) == 0);
	}
	for (int i = 0; i < 4; i++)
		CHECK(pthread_cond_signal(&current) == 0);
}
