/* Loads the library that is its first argument, and has it run the second as Python code. */
#include <dlfcn.h>

#include "check.h"

static __attribute__((noinline)) void call_plugin(void *library, const char *code)
{
	int (*run)(const char *) = (int (*)(const char *))dlsym(library, "PyRun_SimpleString");

	CHECK(run && run(code) == 0);
}

int main(int argc, char **argv)
{
	void *library = argc == 3 ? dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL) : NULL;
	void (*initialize)(void) = library ? (void (*)(void))dlsym(library, "Py_Initialize") : NULL;

	CHECK(initialize);
	initialize();
	call_plugin(library, argv[2]);
	return 0;
}
