// C++ functions that people name in many ways. Each is called a different number of times.
#include "check.h"

#include <coroutine>
#include <string>

#define KEPT __attribute__((noinline))

static volatile int sink;

static int touch(int n)
{
	FILLER();
	return sink = sink + n;
}

namespace shop
{
namespace
{
struct Cache {
	KEPT int get(int key) const
	{
		return touch(key + 1);
	}
	KEPT int get(const std::string &key)
	{
		return touch(key[0] + 2);
	}
	KEPT int operator*()
	{
		return touch(3);
	}
	KEPT int operator[](size_t at)
	{
		return touch(at + 4);
	}
	template <class T> KEPT int put(T value)
	{
		return touch(value + 5);
	}
	KEPT int getpid()
	{
		return touch(6);
	}
	KEPT int total()
	{
		return touch(7);
	}
};
} // namespace

struct Task {
	struct promise_type {
		Task get_return_object()
		{
			return {std::coroutine_handle<promise_type>::from_promise(*this)};
		}
		std::suspend_always initial_suspend()
		{
			return {};
		}
		std::suspend_always final_suspend() noexcept
		{
			return {};
		}
		void return_void()
		{
		}
		void unhandled_exception()
		{
		}
	};
	std::coroutine_handle<> handle;
};

KEPT Task serve(int rounds)
{
	for (int i = 0; i < rounds; i++) {
		sleep_us(1000);
		co_await std::suspend_always{};
	}
}
} // namespace shop

KEPT int total()
{
	return touch(8);
}

#define TIMES(count, call)                                                                         \
	for (int i = 0; i < (count); i++)                                                          \
	call

int main(int argc, char **argv)
{
	shop::Cache cache;
	auto lambda = [&](int n) KEPT { return touch(n + argc); };

	if (argc > 1)
		await_attach();
	TIMES(1, cache.get(argc));
	TIMES(2, cache.get(argv[0]));
	TIMES(4, *cache);
	TIMES(8, cache[argc]);
	TIMES(16, cache.put(argc));
	TIMES(32, cache.put(argc * 1.5));
	TIMES(64, lambda(argc));
	TIMES(128, cache.getpid());
	TIMES(256, cache.total());
	TIMES(512, total());
	shop::Task task = shop::serve(argc + 9);
	std::coroutine_handle<> handle = task.handle;

	__asm__ volatile("" : "+m"(handle));
	while (!handle.done())
		handle.resume();
	handle.destroy();
}
