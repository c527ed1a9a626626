/* In a program that is not position-independent, a pointer to a library's function is the address
 * of its PLT entry. A tail call through it lasts until that function returns. */
#include <unistd.h>

__attribute__((noinline)) int pass_on(int (*function)(useconds_t), useconds_t time_us)
{
	return function(time_us);
}

int main(void)
{
	int (*volatile function)(useconds_t) = usleep;

	for (int i = 0; i < 5; i++)
		pass_on(function, 2000);
}
