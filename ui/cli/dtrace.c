#include "ui/cli/dtrace.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "analyses/script/kernel/service.h"
#include "analyses/script/probes.h"
#include "analyses/script/recipe.h"
#include "analyses/script/service.h"
#include "analyses/script/session.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/macros.h"
#include "base/text.h"
#include "kernel/access.h"
#include "symbols/btf/catalog.h"
#include "tracer/proc/command_files.h"
#include "ui/cli/dtrace_engine.h"
#include "ui/cli/dtrace_flags.h"
#include "ui/cli/dtrace_list.h"
#include "ui/cli/dtrace_output.h"
#include "ui/cli/dtrace_targets.h"
#include "ui/cli/help.h"
#include "ui/client/launch.h"
#include "ui/client/say.h"
#include "ui/client/trace.h"

struct run {
	struct dtrace_flags flags;
	struct dtrace_targets targets;
	struct script_target script_target;
	struct launch *launch;
	struct script_recipe recipe;
	struct script *script;
	struct script_probes *probes;
	struct dtrace_output output;
	int status;
};

/* The compiler's messages have several lines, and are safe already. */
static int report_problem(struct buffer *problem)
{
	file_write_all(STDERR_FILENO, "sonde: ", 7);
	file_write_all(STDERR_FILENO, problem->data, problem->size);
	buffer_free(problem);
	return EXIT_FAILURE;
}

static bool find_targets(struct run *run, struct error *err)
{
	struct probe_targets *known = &run->targets.known;
	const struct options *target = &run->flags.target;
	pid_vec pids = {0};
	bool found = true;

	run->targets.options = &run->flags.script_options;
	known->listing = run->flags.list;
	known->launched = target->launch != NULL;
	if (known->launched) {
		run->targets.command = target->launch[0];
		run->launch = launch_prepare(target->launch, NULL, err);
		found = run->launch != NULL;
		if (found)
			vec_push(&pids, launch_pid(run->launch));
	} else if (target->pids.count || target->names.count) {
		found = options_find_targets(target, &pids, err);
		char *left_out = found ? options_left_out(target) : NULL;

		if (left_out)
			say("%s", left_out);
		free(left_out);
	}
	vec_foreach (pid, &pids)
		vec_push(&known->pids, *pid);
	known->given = pids.count;
	vec_free(&pids);
	return found;
}

/* A command that cannot run is let go, so that its exec gives the reason. */
static bool check_command(struct run *run, struct error *err)
{
	const char *command = run->targets.command;
	char *program = command ? command_find_program(command) : NULL;
	bool can_run = program && access(program, X_OK) == 0;

	free(program);
	return !command || can_run ||
	       (launch_release(run->launch, err) && error_set(err, "cannot run %s", command));
}

/* How far an attempt to compile has got. */
enum outcome {
	COMPILED,
	NO_TARGET, /* it has been said why */
	REFUSED,
	REFUSED_HERE, /* the kernel's types and names may mend it */
	NEEDS_KERNEL,
};

static enum outcome try_to_compile(struct run *run, struct buffer *problem)
{
	struct dtrace_flags *flags = &run->flags;
	const struct probe_targets *known = &run->targets.known;
	bool in_kernel = flags->script_options.in_kernel;
	struct error err;

	run->script = script_parse(flags->sources.items, flags->sources.count, &run->recipe.macros,
	                           &run->script_target, &flags->script_options, problem);
	/* A process that cannot be read may be why the script's names mean nothing. */
	if (!dtrace_targets_read(&run->targets, &err)) {
		say_failure(&err);
		return NO_TARGET;
	}
	if (!run->script)
		return in_kernel ? REFUSED : REFUSED_HERE;
	run->probes = probes_create(run->script, known);
	if (!in_kernel && dtrace_needs_kernel(flags, known, run->script, run->probes))
		return NEEDS_KERNEL;
	struct script_environment environment =
	        probes_environment(run->probes, !flags->list && !flags->only_compile);

	environment.is_system = dtrace_is_system(flags, known);
	if (script_compile(run->script, &environment, problem))
		return COMPILED;
	if (in_kernel || !run->script->wants_kernel)
		return REFUSED;
	return kernel_check_access(NULL) ? NEEDS_KERNEL : REFUSED_HERE;
}

/* If a script is refused both ways, the message is that of the engine that it would have run on. */
static enum outcome try_for_kernel(struct run *run, enum outcome before, struct buffer *problem)
{
	struct buffer second = {0};

	if (before == REFUSED_HERE && !btf_catalog_open(NULL))
		return REFUSED;
	probes_free(run->probes);
	script_free(run->script);
	run->probes = NULL;
	script_options_choose_kernel(&run->flags.script_options);
	enum outcome outcome = try_to_compile(run, &second);

	if (before == NEEDS_KERNEL || dtrace_is_system(&run->flags, &run->targets.known)) {
		buffer_free(problem);
		*problem = second;
	} else {
		buffer_free(&second);
	}
	return outcome;
}

/* Which engine a script is for must be known when it is parsed, and only its text tells. So one for
 * the kernel is mostly parsed twice. */
static int compile(struct run *run)
{
	struct dtrace_flags *flags = &run->flags;
	const struct probe_targets *known = &run->targets.known;
	struct buffer problem = {0};
	struct error err;

	if (!find_targets(run, &err) || !check_command(run, &err))
		return say_failure(&err);
	const struct script_macros macros = {flags->macros.items, flags->macros.count,
	                                     known->given ? known->pids.items[0] : 0};

	if (flags->script_options.engine == SCRIPT_ENGINE_KERNEL)
		script_options_choose_kernel(&flags->script_options);
	run->recipe = (struct script_recipe){flags->sources.items, flags->sources.count, macros,
	                                     flags->script_options, known};
	run->script_target = dtrace_targets_for_script(&run->targets);
	enum outcome outcome = try_to_compile(run, &problem);

	if (outcome == REFUSED_HERE || outcome == NEEDS_KERNEL)
		outcome = try_for_kernel(run, outcome, &problem);
	if (outcome == REFUSED)
		return report_problem(&problem);
	buffer_free(&problem);
	return outcome == COMPILED ? 0 : EXIT_FAILURE;
}

static void list_probes(struct run *run)
{
	struct buffer text = {0};

	dtrace_list(run->script, run->probes, run->flags.verbose, &text);
	dtrace_output_deliver(&run->output, DELIVER_OUTPUT, text.data, text.size);
	buffer_free(&text);
}

static void say_matches(struct run *run)
{
	const struct dtrace_flags *flags = &run->flags;

	for (size_t i = 0; i < flags->sources.count && !flags->script_options.quiet; i++) {
		const struct script_source *source = &flags->sources.items[i];
		size_t count = 0;

		vec_foreach (clause, &run->script->clauses)
			for (const struct script_description *each = clause->descriptions; each;
			     each = each->next)
				count +=
				        clause->source == i ? probes_matched(run->probes, each) : 0;
		const char *text =
		        source->name ? source->name : source->text + strspn(source->text, " \t\n");

		say("%s '%.*s' matched %zu probe%s", source->name ? "script" : "description",
		    (int)strcspn(text, source->name ? "" : "/{\n"), text, count,
		    count == 1 ? "" : "s");
	}
}

static void unblock_broken_pipe(void)
{
	sigset_t broken_pipe;

	sigemptyset(&broken_pipe);
	sigaddset(&broken_pipe, SIGPIPE);
	sigprocmask(SIG_UNBLOCK, &broken_pipe, NULL);
}

static void on_event(void *context, const char *event, const json_t *fields,
                     const struct buffer *payload)
{
	struct run *run = context;

	if (strcmp(event, "script") == 0)
		dtrace_output_deliver(&run->output,
		                      json_integer_value(json_object_get(fields, "kind")),
		                      buffer_text(payload), payload->size);
	else if (strcmp(event, "script-end") == 0)
		run->status = (int)json_integer_value(json_object_get(fields, "status"));
	else if (json_is_string(json_object_get(fields, "text")))
		say("%s", json_string_value(json_object_get(fields, "text")));
}

/* As with dtrace, the exit status is the script's, and never the command's. */
static int run_in_daemon(struct run *run, const struct session_plan *plan)
{
	const struct script_options *script_options = &run->flags.script_options;
	bool has_targets = run->targets.known.pids.count;
	bool in_kernel = script_options->in_kernel, is_ready_at_once = !has_targets && !in_kernel;
	struct options options = {.follow = script_options->follow,
	                          .system = in_kernel &&
	                                    dtrace_is_system(&run->flags, &run->targets.known),
	                          .trap_only = script_options->engine == SCRIPT_ENGINE_TRAP,
	                          .trust_seccomp = run->flags.target.trust_seccomp,
	                          .duration_ns = run->flags.target.duration_ns};
	const struct trace_plan trace_plan = {.options = &options,
	                                      .service = in_kernel ? &kernel_script_service
	                                                           : &script_service,
	                                      .config = plan,
	                                      .launch = run->launch,
	                                      .quiet = !has_targets,
	                                      .shows_progress = true,
	                                      .on_event = on_event,
	                                      .context = run};
	struct error err;

	options.pids.items = run->targets.known.pids.items;
	options.pids.count = run->targets.known.pids.count;
	run->launch = NULL;
	if (is_ready_at_once)
		say_matches(run);
	struct trace *trace = trace_start(&trace_plan, &err);

	if (!trace)
		return say_failure(&err);
	if (!is_ready_at_once)
		say_matches(run);
	/* With nothing to guard, sonde ends like any filter when its reader leaves. */
	if (!has_targets)
		unblock_broken_pipe();
	while (!trace_is_over(trace) && !run->output.failure)
		trace_wait(trace, -1);
	if (trace_end(trace) == TRACE_EXITED && !script_options->quiet)
		say("pid %d has exited", options.pids.items[0]);
	if (!trace_detach(trace, &err))
		run->status = say_failure(&err);
	if (trace_is_unrestored(trace) && !run->status)
		run->status = EXIT_FAILURE;
	trace_close(trace, 0);
	return run->status;
}

static int execute(struct run *run)
{
	const struct script_description *needy = NULL;
	const struct session_plan plan = {
	        run->script,
	        run->probes,
	        {dtrace_output_deliver, &run->output, isatty(run->output.first)},
	        getpid(),
	        &run->recipe};

	if (run->flags.list) {
		list_probes(run);
		return 0;
	}
	if (!run->script->clauses.count) {
		say("no probes specified: the script has no clause to run");
		return EXIT_FAILURE;
	}
	vec_foreach (clause, &run->script->clauses)
		for (const struct script_description *each = clause->descriptions; each && !needy;
		     each = each->next)
			needy = each->names_target ? each : NULL;
	if (!needy || run->targets.known.pids.count)
		return run_in_daemon(run, &plan);
	say("%s needs a target: name one with -c COMMAND, -p PID or --name PROGRAM", needy->text);
	return EXIT_FAILURE;
}

static int compile_and_run(struct run *run)
{
	struct error err;
	int status = compile(run);

	if (status || run->flags.only_compile)
		return status;
	if (!dtrace_output_open(&run->output, run->flags.target.output, &err))
		return say_failure(&err);
	return dtrace_output_close(&run->output, execute(run));
}

int dtrace_main(int argc, char **argv)
{
	struct run run = {0};
	int status = dtrace_flags_parse(argv, &run.flags);

	(void)argc;
	if (!status && (run.flags.target.help || run.flags.version)) {
		struct buffer text = {0};

		if (run.flags.target.help)
			help_d_mode(&text);
		else
			buffer_printf(&text, "sonde %s, D 2.0\n", SONDE_VERSION);
		status = !file_write_all(STDOUT_FILENO, text.data, text.size);
		buffer_free(&text);
	} else if (!status) {
		status = compile_and_run(&run);
	}
	launch_free(run.launch);
	probes_free(run.probes);
	script_free(run.script);
	dtrace_targets_free(&run.targets);
	dtrace_flags_free(&run.flags);
	return status;
}
