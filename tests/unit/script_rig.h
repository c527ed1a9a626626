/* A script that is compiled and run in this process, with its output kept. */
#pragma once
#include <string.h>
#include <unistd.h>

#include "analyses/script/session_private.h"

#define RIG_OUTPUT_LIMIT (64 << 20)

struct rig {
	struct script_options options;
	struct probe_targets targets;
	struct script *script;
	struct script_probes *probes;
	struct session *session;
	struct buffer output, notices;
};

/* It runs no command and opens no file. */
static inline void rig_deliver(void *context, enum delivery kind, const char *bytes, size_t size)
{
	struct rig *rig = context;

	if (kind == DELIVER_OUTPUT && rig->output.size < RIG_OUTPUT_LIMIT)
		buffer_add(&rig->output, bytes, size);
	else if (kind == DELIVER_NOTICE)
		buffer_printf(&rig->notices, "%s\n", bytes);
}

static inline bool rig_start(struct rig *rig)
{
	const struct session_plan plan = {.script = rig->script,
	                                  .probes = rig->probes,
	                                  .sink = {rig_deliver, rig, true},
	                                  .command_pid = getpid()};

	rig->session = session_create(&plan, NULL, NULL);
	return rig->session != NULL;
}

/* If it fails, the notices say why. Close the rig either way. */
static inline bool rig_open(struct rig *rig, const char *text, size_t size)
{
	static char *const arguments[] = {"rig", "12", "word"};
	const struct script_source source = {
	        .name = "rig.d", .text = text, .size = size, .last_part = VM_NAME};

	*rig = (struct rig){0};
	script_options_init(&rig->options);
	rig->options.argref = true;
	rig->script = script_parse(&source, 1, &(struct script_macros){arguments, 3, 0}, NULL,
	                           &rig->options, &rig->notices);
	if (!rig->script)
		return false;
	rig->probes = probes_create(rig->script, &rig->targets);
	const struct script_environment environment = probes_environment(rig->probes, false);

	return script_compile(rig->script, &environment, &rig->notices) && rig_start(rig);
}

/* Starts afresh, with no need to compile again. */
static inline bool rig_restart(struct rig *rig)
{
	session_free(rig->session);
	probes_free(rig->probes);
	rig->probes = probes_create(rig->script, &rig->targets);
	rig->output.size = rig->notices.size = 0;
	return rig_start(rig);
}

/* Fires every probe but BEGIN, END and ERROR, as one thread with one worker. */
static inline void rig_fire(struct rig *rig, struct worker *worker, struct thread *thread,
                            const uint64_t arguments[FIRING_ARGUMENTS])
{
	probe_vec probes = {0};
	struct firing firing;

	firing_start(&firing, rig->session, worker, thread);
	probes_all(rig->probes, &probes);
	for (size_t i = 0; i < probes.count && i < 8; i++)
		if (probes.items[i]->id > PROBE_ERROR)
			firing_fire(&firing, probes.items[i], arguments);
	vec_free(&probes);
}

static inline void rig_close(struct rig *rig)
{
	session_free(rig->session);
	probes_free(rig->probes);
	script_free(rig->script);
	script_options_free(&rig->options);
	buffer_free(&rig->output);
	buffer_free(&rig->notices);
}
