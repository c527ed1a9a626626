/* With shipped_other.c: one slow call whose arguments and caller need debug information. */
#include "shipped.h"

int main(void)
{
	struct order order = {.colour = GREEN};

	return settle(order.colour, 41, "kettle") != 41 + 'k' + GREEN;
}
