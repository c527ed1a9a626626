/* Letting a stopped thread go on, in such a way that it stops again where the concerns need it. */
#pragma once
#include "engine/state/tracee.h"

/* From a stop that is not quiet. A thread that is needed in a quiet stop comes to one next. */
void resume_thread(struct tracee *tracee, int signal);

/* The same with no such interrupt, for a thread that must get somewhere first. */
void resume_freely(struct tracee *tracee, int signal, bool stops_at_calls);

/* From a quiet stop. A thread that is in a group stop stays in it. */
void resume_from_quiet(struct tracee *tracee);
void resume_if_unwanted(struct tracee *tracee); /* if it is held */
