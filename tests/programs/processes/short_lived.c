/* A program that is run once. It takes a lock, and computes for long enough to be sampled. Built as
 * a library, it is loaded once instead. */
#include "check.h"

TRACED long work(long n)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&lock);
	spin_us(1500);
	pthread_mutex_unlock(&lock);
	return n + 1;
}

int main(void)
{
	return work(1) != 2;
}
