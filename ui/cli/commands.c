#include "ui/cli/commands.h"

#include <string.h>

#include "analyses/list.h"
#include "base/macros.h"
#include "daemon/service.h"
#include "ui/cli/shared_options.h"
#include "ui/client/trace_run.h"

const struct command *const *commands(void)
{
	static const struct command *const last[] = {&list_command,  &report_command,
	                                             &start_command, &status_command,
	                                             &stop_command,  NULL};
	static VEC(const struct command *) all;

	if (all.count)
		return all.items;
	for (const struct service *const *service = services; *service; service++) {
		if ((*service)->command)
			vec_push(&all, (*service)->command);
		/* The viewer is the live form of the first analysis, so it follows that one. */
		if (service == services)
			vec_push(&all, &top_command);
	}
	for (size_t i = 0; i < ARRAY_SIZE(last); i++)
		vec_push(&all, last[i]);
	return all.items;
}

const struct command *command_find(const char *name)
{
	const struct command *const *command = commands();

	while (*command && strcmp((*command)->name, name) != 0)
		command++;
	return *command;
}

const struct service *command_analysis(const char *name)
{
	const struct service *service = service_find(services, name);

	return service && service->command && service->kind ? service : NULL;
}

static bool is_listed(const char *names, const char *name)
{
	for (size_t length; *names; names += length + (names[length] == ' ')) {
		length = strcspn(names, " ");
		if (strncmp(names, name, length) == 0 && !name[length])
			return true;
	}
	return false;
}

static void add_shared(const char *names, option_row_vec *rows)
{
	option_foreach (row, &shared_options)
		if (is_listed(names, row->name))
			vec_push(rows, row);
}

void command_options(const struct command *command, option_row_vec *rows)
{
	if (command->shared)
		add_shared(command->shared, rows);
	if (command->options)
		option_foreach (row, command->options)
			if (row->help)
				vec_push(rows, row);
	if (command->shared)
		add_shared("ascii help", rows);
}

const struct option_row *command_operands(const struct command *command)
{
	return command->operands ? option_find(command->options, command->operands) : NULL;
}

bool commands_have_option(char letter, const char *name)
{
	option_row_vec rows = {0};
	bool found = false;

	for (const struct command *const *command = commands(); *command; command++)
		command_options(*command, &rows);
	vec_foreach (row, &rows)
		found |= letter ? (*row)->letter == letter : strcmp((*row)->name, name) == 0;
	vec_free(&rows);
	return found;
}

int command_run(const struct options *options)
{
	for (const struct service *const *service = services; *service; service++)
		if ((*service)->command == options->command)
			return trace_run(&(struct trace_plan){.options = options,
			                                      .service = *service,
			                                      .config = options->config});
	return options->command->run(options);
}
