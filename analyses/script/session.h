/* One run of a compiled script: its state, its timers, and the draining of what it records. It
 * needs no target; analyses/script/service.h gives it some. One thread makes these calls. */
#pragma once
#include "agent/arena.h"
#include "d/print/printer.h"

struct engine;
struct error;
struct script_recipe;
struct session;

struct session_plan {
	const struct script *script;
	struct script_probes *probes;
	struct sink sink;
	pid_t command_pid;                  /* that BEGIN, END and tick seem to fire in */
	const struct script_recipe *recipe; /* for a daemon that must compile it again */
};

/* The state goes in the engine's arena or, if that is NULL, in memory of its own. */
struct session *session_create(const struct session_plan *plan, struct engine *engine,
                               struct error *err);
void session_free(struct session *session); /* accepts NULL */

/* Fires BEGIN, after which the other probes may fire. */
void session_begin(struct session *session);

/* Starts the clock of tick and of the output. */
void session_start(struct session *session);

/* Readable when session_run has work. */
int session_fd(const struct session *session);

/* Fires the ticks that are due and, unless the reader lags, prints what has been recorded. In a
 * script with no target, the ticks wait for the reader too. */
void session_run(struct session *session, bool reader_lags);

/* Whether the script has called exit(), or filled its buffer. */
bool session_is_over(const struct session *session);

/* No probe fires after this, but END. */
void session_stop(struct session *session);

/* Fires END and prints all that is left. Returns the status that exit() was given, or 0. */
int session_end(struct session *session);
