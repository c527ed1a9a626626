/* Continues this process when something stops it, since a traced thread that gets a signal or
 * starts another waits for the daemon. It needs no other process: the kernel sends the SIGCONT. */
#pragma once

/* A process has one. Where no timer or thread can be had, it does nothing. */
void watchdog_start(void);

/* Comes before the leak check of a sanitized build, whose own stops a SIGCONT would cancel. */
void watchdog_stop(void);
