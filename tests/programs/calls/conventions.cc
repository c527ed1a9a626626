/* Calls functions whose arguments the calling convention treats specially. Each b is 22. */
#include "check.h"

#include <memory>
#include <string>

#define SLOW extern "C" __attribute__((noinline))
#define USE(x) __asm__ volatile("" : : "r"(&(x)) : "memory")

struct Pinned {
	int v;
	explicit Pinned(int value) : v(value)
	{
	}
	Pinned(const Pinned &) = delete;
	int get()
	{
		return v;
	}
};

struct alignas(16) Line {
	long x;
};

static volatile int eleven = 11, twenty_two = 22;

SLOW int with_method(int (Pinned::*method)(), int b)
{
	return usleep(2000) + (Pinned(1).*method)() + b;
}

SLOW int with_pinned(Pinned p, int b)
{
	USE(p);
	return usleep(2000) + p.v + b;
}

SLOW Pinned with_pinned_result(int a, int b)
{
	return Pinned(usleep(2000) + a + b);
}

SLOW std::string with_string(std::string s, int b)
{
	return s + std::to_string(usleep(2000) + b);
}

SLOW int with_owner(std::unique_ptr<int> owner, int b)
{
	return usleep(2000) + *owner + b;
}

SLOW long double _Complex with_complex_result(int a, int b)
{
	return usleep(2000) + a + b;
}

SLOW long with_aligned(long c, long d, long e, long f, long g, long h, long i, Line line, long b)
{
	return usleep(2000) + c + d + e + f + g + h + i + line.x + b;
}

SLOW int with_assignment(int a, int b)
{
	a = b;
	return usleep(2000) + a * b;
}

int main()
{
	long sum = with_method(&Pinned::get, twenty_two);

	sum += with_pinned(Pinned(5), twenty_two);
	sum += with_pinned_result(eleven, twenty_two).v;
	sum += with_string("text", twenty_two).size();
	sum += with_owner(std::make_unique<int>(1), twenty_two);
	sum += __real__ with_complex_result(eleven, twenty_two);
	sum += with_aligned(1, 2, 3, 4, 5, 6, 7, Line{8}, twenty_two);
	return sum + with_assignment(eleven, twenty_two) == 0;
}
