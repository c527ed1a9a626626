#include "daemon/runtimes.h"

#include "daemon/service.h"
#include "engine/engine.h"
#include "stacks/runtimes.h"

static void warn(void *host, const char *sentence)
{
	host_warn(host, "%s", sentence);
}

/* A process that has ended is remembered, since its last stacks have yet to be unwound. */
static void on_life(void *context, struct tracee *tracee, enum life_event event, long detail)
{
	(void)context, (void)detail;
	if (event == LIFE_EXECUTED ||
	    (event == LIFE_THREAD_STARTED && tracee_tid(tracee) == tracee_pid(tracee)))
		runtimes_forget(tracee_pid(tracee));
}

void host_watch_runtimes(struct host *host)
{
	runtimes_set_listener(warn, host);
	engine_add_analysis(host_engine(host), &(struct analysis){.life = on_life});
}

void host_unwatch_runtimes(void)
{
	runtimes_set_listener(NULL, NULL);
}
