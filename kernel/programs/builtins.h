/* BPF has no instruction that counts leading zeros, and clang 14 crashes on those built-ins. The
 * Makefile puts this before every NAME.bpf.c, so that headers that use them can be shared. */
#pragma once

/* The bits up to the highest that is set. It has no branch, so the verifier follows only one path
 * through it. */
static inline __attribute__((always_inline)) unsigned long bit_length(unsigned long value)
{
	for (int shift = 1; shift < 64; shift *= 2)
		value |= value >> shift;
	__asm__ volatile("" : "+r"(value));
	value -= value >> 1 & 0x5555555555555555;
	value = (value & 0x3333333333333333) + (value >> 2 & 0x3333333333333333);
	value = (value + (value >> 4)) & 0x0f0f0f0f0f0f0f0f;
	__asm__ volatile("" : "+r"(value));
	return value * 0x0101010101010101 >> 56;
}

#define __builtin_clzll(value) (64 - (int)bit_length(value))
#define __builtin_clz(value) (32 - (int)bit_length((unsigned)(value)))
