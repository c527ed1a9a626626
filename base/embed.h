/* Files that are built into the program. The Makefile must name the file as a prerequisite. */
#pragma once

/* Defines `symbol` as a string with the text of the file at `path`, from the top of the tree. */
#define EMBED_TEXT(symbol, path)                                                                   \
	extern const char symbol[] __attribute__((visibility("hidden")));                          \
	__asm__(".pushsection .rodata\n" #symbol ": .incbin \"" path "\"\n.byte 0\n.popsection")

/* Defines the two symbols around the bytes of such a file. */
#define EMBED_BYTES(start, end, path)                                                              \
	extern const char start[] __attribute__((visibility("hidden")));                           \
	extern const char end[] __attribute__((visibility("hidden")));                             \
	__asm__(".pushsection .rodata\n.balign 8\n" #start ": .incbin \"" path "\"\n" #end         \
	        ":\n.popsection")
