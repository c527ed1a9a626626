/* sonde complete, which the shells' completion scripts call. */
#pragma once

struct buffer;

/* Appends what could stand as word `index` of a command line, in which "sonde" is word 0: a line
 * with the kind ("words", "commands" or "files") and, for words, a line for each, with a tab before
 * any description. The words end with NULL. */
void complete(char **words, unsigned long index, struct buffer *out);
