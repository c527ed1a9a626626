/* Functions too small for a jump, or whose first and last bytes cannot simply be moved. */
#include "check.h"

void one_byte(void), one_byte_too(void);
int three_bytes(int), neighbour(int), two_byte_jump(int);
int loop_early(int), loop_to_entry(int, int), rip_first(void);
int branch_first(long, long, long, long), table_to_ret(long);
uintptr_t call_first(void);

int main(void)
{
	for (int i = 1; i <= 100; i++) {
		one_byte();
		one_byte_too();
		one_byte_too();
		CHECK(three_bytes(i) == i && neighbour(i) == i + 1 && two_byte_jump(i) == i + 1);
		CHECK(loop_early(i) == i * (i + 1) / 2);
		CHECK(loop_to_entry(10, i) == 55 + i);
		CHECK(rip_first() == 3 * i);
		CHECK(call_first() == (uintptr_t)call_first + 5);
		CHECK(branch_first(0, 0, 0, i % 2) == i % 2);
		CHECK(table_to_ret(i % 4) == 3 - i % 4);
	}
	puts("100 rounds");
}
