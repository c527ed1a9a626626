/* A library for lock_reload.c. Builds with different NAMEs have the same code at each address. */
#include <pthread.h>

__attribute__((noinline)) int NAME(pthread_mutex_t *lock)
{
	return pthread_mutex_lock(lock) || pthread_mutex_unlock(lock);
}

int plugin_take(pthread_mutex_t *lock)
{
	return !NAME(lock);
}
