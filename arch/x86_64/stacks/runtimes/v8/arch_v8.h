/* The shape of the code that V8 generates for x86-64. */
#pragma once

enum {
	V8_CODE_ALIGNMENT = 32,
	V8_EXIT_SIZE = 4, /* an exit to the interpreter is one call */
};
