/* How long the daemon waits for what holds its event loop up. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct host;

/* From here on, the trace's end also ends the waits for debug files that are being downloaded. */
void host_limit_downloads(struct host *host);
void host_warn_of_downloads(struct host *host); /* those that were done without */
