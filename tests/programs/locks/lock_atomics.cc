// Threads queue for locks made of C++20's atomic waits, while others are idle. It prints how long
// they took.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <future>
#include <latch>
#include <semaphore>
#include <thread>

using namespace std::chrono;

static std::atomic<int> word;
static std::atomic_flag flag;
static std::binary_semaphore permit(1);

template <typename Take, typename Give> static inline long queue(Take take, Give give)
{
	nanoseconds waited{};

	for (int i = 0; i < 10; i++) {
		auto asked = steady_clock::now();

		take();
		waited += steady_clock::now() - asked;
		std::this_thread::sleep_for(10ms);
		give();
		std::this_thread::sleep_for(1ms);
	}
	return waited.count();
}

__attribute__((noipa, flatten)) static long on_word()
{
	return queue(
	        [] {
		        while (word.exchange(1))
			        word.wait(1);
	        },
	        [] { word = 0, word.notify_one(); });
}

__attribute__((noipa, flatten)) static long on_flag()
{
	return queue(
	        [] {
		        while (flag.test_and_set())
			        flag.wait(true);
	        },
	        [] { flag.clear(), flag.notify_one(); });
}

__attribute__((noipa, flatten)) static long on_permit()
{
	return queue([] { permit.acquire(); }, [] { permit.release(); });
}

static void run(const char *name, long (*body)())
{
	std::future<long> results[3];
	long waited_ns = 0;

	for (auto &result : results)
		result = std::async(std::launch::async, body);
	for (auto &result : results)
		waited_ns += result.get();
	printf("%s %ld\n", name, waited_ns);
}

int main()
{
	std::latch done(1);
	std::promise<void> news;
	std::jthread latched([&]() __attribute__((flatten)) { done.wait(); }),
	        promised([&] { news.get_future().wait(); });

	run("on_word", on_word);
	run("on_flag", on_flag);
	run("on_permit", on_permit);
	done.count_down();
	news.set_value();
}
