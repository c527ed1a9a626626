/* Where a script's output goes, and the commands that it runs with system(). */
#pragma once
#include "d/print/printer.h"

struct error;

struct dtrace_output {
	int first, current; /* they differ after freopen() */
	int failure;        /* the errno of the first write that failed, or 0 */
};

/* Appends to the file, or writes to standard output if path is NULL. */
bool dtrace_output_open(struct dtrace_output *output, const char *path, struct error *err);

/* A sink's `deliver`, with the output as its context. */
void dtrace_output_deliver(void *context, enum delivery kind, const char *bytes, size_t size);

/* Returns the status to exit with, after saying why if a write has failed. */
int dtrace_output_close(struct dtrace_output *output, int status);
