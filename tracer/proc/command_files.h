/* The files of a command that has yet to run. None of its code is run to find them. */
#pragma once
#include "base/vec.h"

typedef VEC(char *) path_vec;

/* The file that execvp would run for that name, or NULL. The caller frees it. */
char *command_find_program(const char *name);

/* The program that the kernel would run, which for a script is its interpreter, and then the
 * libraries that it is linked with. Free them with vec_free_with_items. */
path_vec command_files(const char *name);
