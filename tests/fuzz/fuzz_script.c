/* The D compiler and the machine, on any text. */
#include "tests/fuzz/run_script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	run_script((const char *)data, size);
	return 0;
}
