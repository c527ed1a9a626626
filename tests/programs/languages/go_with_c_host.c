/* Loads go_with_c.go as a library, and calls it. */
#include <dlfcn.h>

int main(int argc, char **argv)
{
	void (*work)(void) = (void (*)(void))dlsym(dlopen(argv[argc - 1], RTLD_NOW), "work");

	work();
	return 0;
}
