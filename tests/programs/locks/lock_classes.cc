/* C++'s locks, as fields of an object. A reader waits for a writer, and a thread for a mutex. */
#include "check.h"

#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <thread>

struct Store {
	virtual void flush();
	void get();
	void scan();

	std::mutex cache;
	std::shared_mutex index;
	std::atomic<int> asking{0};
	std::thread getter, scanner;
} store;

TRACED void Store::get()
{
	asking++;
	std::lock_guard<std::mutex> guard(cache);
	asking += 10;
}

TRACED void Store::scan()
{
	asking++;
	std::shared_lock<std::shared_mutex> guard(index);
	asking += 10;
}

TRACED void Store::flush()
{
	std::lock_guard<std::mutex> guard(cache);
	std::unique_lock<std::shared_mutex> writing(index);

	getter = std::thread(&Store::get, this);
	scanner = std::thread(&Store::scan, this);
	/* glibc's marks of a waiter. */
	while (*(volatile int *)&cache != 2 || !(*(volatile int *)&index >> 3))
		sleep_us(200);
	sleep_us(20000);
}

int main()
{
	Store *opaque = &store;

	KEEP(opaque);
	opaque->flush();
	store.getter.join();
	store.scanner.join();
	return 0;
}
