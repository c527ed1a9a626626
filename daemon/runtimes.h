/* Keeps what stacks/ knows of each process's runtimes in step with the trace. */
#pragma once

struct host;

/* Adds itself to the host's engine. Call the second before the host is freed. */
void host_watch_runtimes(struct host *host);
void host_unwatch_runtimes(void);
