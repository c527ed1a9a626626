/* Loads two libraries at one address, one after the other. Each waits for a lock of its own. */
#include "check.h"
#include <dlfcn.h>

pthread_mutex_t alpha_lock = PTHREAD_MUTEX_INITIALIZER, gamma_lock = PTHREAD_MUTEX_INITIALIZER;
static int (*take)(pthread_mutex_t *);

static void *wait_for(void *lock)
{
	CHECK(take(lock));
	return NULL;
}

static uintptr_t contend_in(const char *path, pthread_mutex_t *lock)
{
	void *library = dlopen(path, RTLD_NOW);
	pthread_t thread;

	CHECK(library);
	take = dlsym(library, "plugin_take");
	pthread_mutex_lock(lock);
	CHECK(pthread_create(&thread, NULL, wait_for, lock) == 0);
	while (__atomic_load_n(&lock->__data.__lock, __ATOMIC_RELAXED) != 2) /* it has a waiter */
		usleep(1000);
	usleep(10000);
	pthread_mutex_unlock(lock);
	pthread_join(thread, NULL);
	CHECK(dlclose(library) == 0);
	return (uintptr_t)take;
}

int main(int argc, char **argv)
{
	CHECK(argc == 3);
	uintptr_t first = contend_in(argv[1], &alpha_lock);

	CHECK(contend_in(argv[2], &gamma_lock) == first);
}
