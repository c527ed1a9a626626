/* Resumes the daemon if something stops it, since a traced thread that gets a signal or starts
 * another thread would wait for the daemon. It needs no other process: a kernel timer sends the
 * SIGCONT. */
#pragma once

/* A process has one watchdog. It does nothing if no timer or thread can be created. */
void watchdog_start(void);

/* Call this before exiting. The leak check of a sanitized build stops the process's threads, and a
 * SIGCONT would undo that. */
void watchdog_stop(void);
