// Operators, an instance of a template and a coroutine's creation that exist only inlined.
#include "check.h"

#include <coroutine>

#define INLINED inline __attribute__((always_inline))

template <typename T> struct Box {
	INLINED void put(T)
	{
		sched_yield();
	}

	INLINED long operator*()
	{
		return sched_yield();
	}

	INLINED long operator[](int index)
	{
		return sched_yield() + index;
	}
};

template <> TRACED void Box<long>::put(long)
{
	sched_yield();
}

// Its method only ends in the same name.
struct Shelf {
	static INLINED void put()
	{
		sched_yield();
	}
};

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

	std::coroutine_handle<promise_type> handle;
};

static inline Task fetch(int times)
{
	for (int i = 0; i < times; i++) {
		sched_yield();
		co_await std::suspend_always{};
	}
}

TRACED void finish(Task task)
{
	while (!task.handle.done())
		task.handle.resume();
	task.handle.destroy();
}

int main(int argc, char **)
{
	Box<int> small;
	Box<long> large;

	for (int i = 0; i < 9 + argc; i++) {
		small.put(i);
		large.put(i);
		Shelf::put();
		CHECK(*small + small[i] >= 0);
	}
	finish(fetch(argc));
}
