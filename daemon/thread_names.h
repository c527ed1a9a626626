/* The names of a trace's threads, including those that have ended recently. */
#pragma once

struct engine;
struct report;
struct thread_names;

/* Adds itself to the engine. Destroy it after the engine. thread_names_destroy accepts NULL. */
struct thread_names *thread_names_create(struct engine *engine);
void thread_names_destroy(struct thread_names *names);

/* Call it just before engine_detach. Later reports use the names of this moment. */
void thread_names_detaching(struct thread_names *names);

/* Names the threads that the report mentions, except those that it names already. */
void thread_names_report(struct thread_names *names, struct report *report);
