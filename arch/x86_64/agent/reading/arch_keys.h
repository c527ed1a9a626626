/* x86-64's protection keys, by which a thread takes pages away from itself with no system call.
 * Freestanding. */
#pragma once
#include <cpuid.h>
#include <stdbool.h>
#include <stdint.h>

/* For the daemon, since a target may have made this instruction fault. */
static inline bool keys_are_enabled(void)
{
	unsigned a, b, c, d;

	return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (c & bit_OSPKE);
}

/* The calling thread's rights, if keys are enabled. */
static inline uint32_t keys_rights(void)
{
	uint32_t rights;

	__asm__ volatile("rdpkru" : "=a"(rights) : "c"(0) : "rdx");
	return rights;
}
