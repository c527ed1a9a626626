/* Runs the functions that test_generated_code.py wrote, each from several machine states. Every
 * line of input is answered with a digest per function of the registers, flags and memory. */
#include "check.h"

enum {
	STATES = 8,
	ARITHMETIC_FLAGS = 0x8d5
};

struct state {
	uint64_t flags, registers[15], memory[16];
} state;

extern void (*const generated[])(void);
void run_generated(void (*function)(void));

static uint64_t digest_of(void (*function)(void))
{
	uint64_t seed = 1, digest = 0, *words = (uint64_t *)&state;

	for (int round = 0; round < STATES; round++) {
		for (size_t i = 0; i < sizeof state / 8; i++)
			words[i] = next_random(&seed) % 4 ? next_random(&seed) * 0x1000003 : 0;
		state.flags = next_random(&seed) & ARITHMETIC_FLAGS;
		run_generated(function);
		state.flags &= ARITHMETIC_FLAGS;
		for (size_t i = 0; i < sizeof state / 8; i++)
			digest = (digest ^ digest >> 29 ^ words[i]) * 0x100000001b3;
	}
	return digest;
}

int main(void)
{
	announce_ready();
	while (await_line()) {
		for (int i = 0; generated[i]; i++)
			printf("generated_%d %016lx\n", i, digest_of(generated[i]));
		announce_done();
	}
}
