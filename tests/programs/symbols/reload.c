/* dlopen, dlclose and dlopen again, with an untraced library taking the address in between. */
#include "check.h"
#include <dlfcn.h>

static void use(const char *path, long stride)
{
	void *library = dlopen(path, RTLD_NOW);
	CHECK(library);
	long (*step)(void) = dlsym(library, "plugin_step");
	for (int i = 2; i <= 101; i++) /* The constructor made the first call. */
		CHECK(step() == i * stride);
	CHECK(dlclose(library) == 0 && !dlopen(path, RTLD_NOW | RTLD_NOLOAD));
	puts(path);
}

int main(void)
{
	for (int round = 0; round < 3; round++) {
		use("./libplugin.so", 1);
		use("./libother.so", 1000);
	}
}
