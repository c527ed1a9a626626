/* The signals that are sent to the daemon itself, to stop it or to end it. */
#pragma once
#include <signal.h>

/* Resumes the daemon if something stops it, since a traced thread that gets a signal or starts
 * another thread would wait for the daemon. It needs no other process: a kernel timer sends the
 * SIGCONT. A process has one watchdog. It does nothing if no timer or thread can be created. */
void watchdog_start(void);

/* Call this before exiting. The leak check of a sanitized build stops the process's threads, and a
 * SIGCONT would undo that. */
void watchdog_stop(void);

/* A descriptor that becomes readable when one of these blocked signals comes, until a struct
 * signalfd_siginfo is read from it; or -1. Call it once: it lasts as long as the process.
 *
 * The kernel wakes whoever polls a signalfd for every signal to the process. With that in its
 * place, the SIGCHLD of each stop of a target would wake two threads and not one. */
int signal_relay_open(const sigset_t *signals);
