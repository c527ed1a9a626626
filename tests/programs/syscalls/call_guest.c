/* A library for a program with a JIT to load, which then never goes on. It generates code with a
 * system call, before the attach if the variable EARLY is set and else after it, and runs that ten
 * times. For each line, it then makes many other calls. */
#include "check.h"
#include <sys/mman.h>

static void *generate(void)
{
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
	                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(page != MAP_FAILED);
	return memcpy(page, "\xb8\x6f\0\0\0\x0f\x05\xc3", 8); /* getpgrp */
}

static void make_calls(void)
{
	for (int i = 0; i < 200; i++)
		getppid();
}

__attribute__((constructor)) static void on_load(void)
{
	void *code = getenv("EARLY") ? generate() : NULL;

	await_attach();
	make_calls();
	code = code ?: generate();
	for (int i = 0; i < 10; i++)
		CHECK(((long (*)(void))code)() > 0);
	do {
		make_calls();
		announce_done();
	} while (await_line());
	_exit(0);
}
