/* One of each kind of thing that an ELF file can name. It is read, and need not run. */
#include <stdbool.h>

enum colour {
	RED,
	GREEN
};

struct point {
	int x, y;
};

struct entry {
	struct point place;
	long lock;
} table[4];

__thread int per_thread;

void report(int value) __attribute__((weak, cold));

__attribute__((noinline)) double draw(struct point at, enum colour colour, bool fill, double scale,
                                      const char *label)
{
	return at.x + at.y + (int)colour + fill + scale + *label;
}

__attribute__((noinline)) int original(int value)
{
	__asm__("1: nop; .pushsection .note.stapsdt, \"\", @note; .balign 4\n"
	        ".long 8, 3f - 2f, 3; .asciz \"stapsdt\"; 2: .quad 1b, 0, 0\n"
	        ".asciz \"demo\", \"step__done\", \"-4@%edi 8@table+8(%rip)\"\n"
	        "3: .balign 4; .popsection");
	return value + 1;
}

int original_alias(int value) __attribute__((alias("original")));

static int (*resolve(void))(int)
{
	return original;
}

int chosen(int value) __attribute__((ifunc("resolve")));

static inline int only_inlined(int value)
{
	return original(value) * original(value + 2);
}

static void release(int *value)
{
	table[0].lock = *value;
}

__attribute__((noinline)) int split(int value)
{
	int guard __attribute__((cleanup(release))) = value;

	if (value == 42) {
		report(value);
		report(guard + 1);
	}
	return only_inlined(value);
}

int main(int argc, char **argv)
{
	return split(argc) + chosen(**argv);
}
