/* Messages to the user, on standard error. Each starts with "sonde: ", and is made safe for a
 * terminal, so it may quote anything. */
#pragma once

struct command;
struct error;

enum {
	EXIT_USAGE = 2
};

void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* These return the exit status: 1 for a failure, 2 for a usage error. `command`, which may be
 * NULL, is the one whose --help to recommend. */
int say_failure(const struct error *err);
int say_usage(const struct command *command, const char *format, ...)
        __attribute__((format(printf, 2, 3)));

/* The same for a failed write, but silent if the reader has left, as `head` does. */
int say_output_failure(const struct error *err);

/* A line that the next one, or the next message, replaces. Only shown on a terminal. */
void say_progress(const char *format, ...) __attribute__((format(printf, 1, 2)));
void say_progress_done(void);
