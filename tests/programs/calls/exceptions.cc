// C++ exceptions thrown, rethrown and caught through traced frames with demangled names.
#include "check.h"
#include <stdexcept>

namespace shop
{
int released;

TRACED void release()
{
	FILLER();
	released++;
}

struct Guard {
	~Guard()
	{
		release();
	}
};

TRACED int validate(int n)
{
	if (n % 4 == 0)
		throw std::invalid_argument("multiple of four");
	return n;
}

TRACED int price(int n)
{
	Guard guard;
	return validate(n) * 2;
}

TRACED int order(int n)
{
	try {
		return price(n);
	} catch (const std::invalid_argument &) {
		if (n % 8 == 0)
			throw;
		return 0;
	}
}
} // namespace shop

int main()
{
	int sum = 0, caught = 0;
	for (int n = 0; n < 400; n++) {
		try {
			sum += shop::order(n);
		} catch (const std::exception &) {
			caught++;
		}
	}
	CHECK(sum == 120000 && caught == 50 && shop::released == 400);
	printf("%d %d\n", sum, caught);
}
