/* Exports what CPython does, and claims to be version 3.99. */
#include <unistd.h>

const unsigned long Py_Version = 0x036300f0;
char _PyRuntime[4096]; /* NOLINT(bugprone-reserved-identifier) */

__attribute__((noinline)) int PyEval_EvalFrameEx(void)
{
	return getppid() < 0;
}

int main(void)
{
	return PyEval_EvalFrameEx() + PyEval_EvalFrameEx();
}
