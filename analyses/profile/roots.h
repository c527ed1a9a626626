/* The root folders of processes that see other files than sonde does, as in a container. Each is
 * held open, so that its source files can be read after its processes have ended. Thread-safe. */
#pragma once
#include <sys/types.h>

struct report;
struct roots;

struct roots *roots_create(void);
void roots_free(struct roots *roots); /* accepts NULL */

/* Call it for each new stack, and not only once: a process may enter a container at any time. */
void roots_note(struct roots *roots, pid_t pid);

/* Reads the source files that a profile names, where one of the roots has them. */
void roots_read_sources(struct roots *roots, struct report *report);
