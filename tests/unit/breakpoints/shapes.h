/* Assembles a few lines into a file, and opens it for the tests of code analysis and planning. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/mem.h"
#include "breakpoints/code/code.h"
#include "breakpoints/plan/plan.h"
#include "symbols/image.h"

static struct image *img;
static struct code *code;
static struct claims *claims;

static inline int close_shape(void **state)
{
	(void)state;
	claims_destroy(claims);
	code_close(code);
	image_close(img);
	claims = NULL;
	code = NULL;
	img = NULL;
	return 0;
}

/* FUNCTION and END are as in tests/programs. Nothing in reach has room to spare: `wall` is 200
 * bytes that cannot be moved, and one stands on each side. */
static inline void assemble_with(const char *flags, const char *source)
{
	char path[] = "/tmp/sonde-shape-XXXXXX";

	close_shape(NULL);
	close(mkstemp(path));
	char *command = mem_printf("cc %s -nostdlib -Itests/programs -x assembler-with-cpp -o %s -",
	                           flags, path);
	FILE *input = popen(command, "w");

	assert_non_null(input);
	fprintf(input,
	        "#include \"asm.inc\"\n"
	        ".macro wall name; FUNCTION \\name; .rept 100; syscall; .endr; END \\name; .endm\n"
	        "wall _start\n%s\n.text; wall last_wall\n",
	        source);
	assert_int_equal(pclose(input), 0);
	img = image_open(path, NULL);
	unlink(path);
	free(command);
	assert_non_null(img);
	code = code_open(img);
	claims = claims_create();
}

static inline void assemble(const char *source)
{
	assemble_with("-shared -Wl,-Bsymbolic-functions,-z,notext", source);
}

static inline uint64_t address(const char *name)
{
	uint64_t addr = image_lookup(img, name);

	assert_true(addr);
	return addr;
}

static inline const struct unit *unit_named(const char *name)
{
	const struct unit *unit = code_unit_at(code, address(name));

	assert_non_null(unit);
	return unit;
}

#define shape_test(name) cmocka_unit_test_teardown(name, close_shape)
