// Inlined methods and templates that exceptions pass through.
#include "check.h"

#include <stdexcept>

#define INLINED inline __attribute__((always_inline))

static volatile long sink, checks, guards, shields, twices;

TRACED void throw_if(bool condition)
{
	if (condition)
		throw std::runtime_error("odd");
}

namespace shop
{
namespace
{
struct Till {
	INLINED void check(int value)
	{
		checks++;
		throw_if(value % 4 == 0);
		sink++;
	}
};
} // namespace

struct Guard {
	INLINED ~Guard()
	{
		guards++;
	}
};

INLINED void shield(int value)
{
	shields++;
	try {
		throw_if(value % 2 == 0);
	} catch (const std::runtime_error &) {
		sink++;
	}
	sink++;
}

template <typename T> INLINED void twice(T value)
{
	twices++;
	throw_if(value < 0);
}
} // namespace shop

TRACED void serve(int value)
{
	try {
		shop::Guard guard;

		shop::Till().check(value);
	} catch (const std::runtime_error &) {
		sink++;
	}
	shop::shield(value);
	shop::twice(value);
	if (value % 2)
		shop::twice(0.5 * value);
	sink++;
}

TRACED void with_lambdas(int count)
{
	auto each = [](int value) __attribute__((always_inline))
	{
		throw_if(value < 0);
	};
	auto odd = [](int value) __attribute__((always_inline))
	{
		throw_if(value < 1);
	};

	for (int i = 0; i < count; i++) {
		each(i);
		if (i % 2)
			odd(i);
	}
}

int main() // NOLINT(bugprone-exception-escape): no value is negative
{
	for (int i = 0; i < 100; i++)
		serve(i);
	with_lambdas(static_cast<int>(checks));
	CHECK(checks == 100 && guards == 100 && shields == 100 && twices == 150);
}
