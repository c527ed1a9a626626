/* Picks the command, and runs it. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/near.h"
#include "base/text.h"
#include "symbols/download.h"
#include "ui/cli/commands.h"
#include "ui/cli/complete.h"
#include "ui/cli/dtrace.h"
#include "ui/cli/dtrace_flags.h"
#include "ui/client/say.h"

static const struct command *const commands[] = {
        &time_command,   &top_command,   &locks_command,  &profile_command, &list_command,
        &report_command, &start_command, &status_command, &stop_command,    NULL,
};

/* Frees text. */
static int print(struct buffer *text)
{
	bool ok = file_write_all(STDOUT_FILENO, text->data, text->size);

	if (!ok)
		say("cannot write to standard output: %s", strerror(errno));
	buffer_free(text);
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void add_overview(struct buffer *out)
{
	buffer_printf(out, "sonde times the functions of a running program, with no rebuild, "
	                   "restart or root.\n\n"
	                   "usage: sonde COMMAND [OPTIONS] ...\n"
	                   "       sonde -n PROGRAM | -s FILE | -l ...   D scripts, with the flags "
	                   "of dtrace(1)\n\nCommands:\n");
	for (const struct command *const *command = commands; *command; command++)
		buffer_printf(out, "  %-9s%s\n", (*command)->name, (*command)->summary);
	buffer_printf(out,
	              "\nExamples:\n"
	              "  sonde top\n"
	              "  sonde time malloc free -- ls -l\n"
	              "  sonde time -p $(pidof redis-server) '*Command' -d 10\n"
	              "  sonde -n 'syscall:::entry { @[probefunc] = count(); }' -c ls\n"
	              "\n'sonde COMMAND --help' has a command's options, and 'sonde -n --help' "
	              "those of\nD scripts. 'sonde --version' prints the version.\n");
}

static const struct command *find_command(const char *name)
{
	for (const struct command *const *command = commands; *command; command++)
		if (strcmp((*command)->name, name) == 0)
			return *command;
	return NULL;
}

static int refuse_unknown(const char *word)
{
	struct near_search search = {.wanted = word + strspn(word, "-")};
	const char *what = word[0] == '-' ? "option" : "command";

	for (const struct command *const *command = commands; *command; command++)
		near_offer(&search, (*command)->name);
	near_offer(&search, "help");
	near_offer(&search, "version");
	if (search.best)
		return say_usage(NULL, "unknown %s '%s'; did you mean 'sonde %s'?", what, word,
		                 search.best);
	return say_usage(NULL, "unknown %s '%s'; a command such as 'time' comes first", what, word);
}

static int help(const char *topic)
{
	const struct command *command = topic ? find_command(topic) : NULL;
	struct buffer text = {0};

	if (command)
		options_help(command, &text);
	else if (topic && dtrace_flags_begin_with(topic))
		dtrace_flags_help(&text);
	else if (topic)
		return refuse_unknown(topic);
	else
		add_overview(&text);
	return print(&text);
}

static int run(const struct command *command, char **words)
{
	struct options options;
	struct error err;
	int status;

	if (!options_parse(command, words, &options, &err)) {
		status = say_usage(command, "%s", err.message);
	} else if (options.help) {
		status = help(command->name);
	} else {
		if (options.ascii)
			text_set_ascii(true);
		status = command->run(&options);
	}
	options_free(&options);
	return status;
}

/* Keeps our own descriptors off the number of a closed standard stream. The stand-in fails every
 * read and write, and a launched command finds the stream closed. */
static void reserve_standard_streams(void)
{
	int fd;

	do
		fd = open("/", O_PATH | O_CLOEXEC);
	while (fd >= 0 && fd <= STDERR_FILENO);
	if (fd >= 0)
		close(fd);
}

/* The command can be interrupted at any time, so it waits for a download to its end. */
static bool explain_download(void *context, const struct download_wait *wait)
{
	static uint64_t explained_ns;

	(void)context;
	if (wait->began_ns != explained_ns && clock_now_ns() - wait->began_ns >= NS_PER_S) {
		explained_ns = wait->began_ns;
		say("waiting, because the debug file of %s is being fetched from DEBUGINFOD_URLS",
		    wait->path);
	}
	return true;
}

int main(int argc, char **argv)
{
	struct buffer text = {0};

	reserve_standard_streams();
	text_use_locale();
	download_set_patience((struct download_patience){explain_download, NULL});
	if (argc < 2) {
		add_overview(&text);
		file_write_all(STDERR_FILENO, text.data, text.size);
		buffer_free(&text);
		return EXIT_USAGE;
	}
	const char *first = argv[1];
	if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0)
		return help(argv[2]);
	if (strcmp(first, "--version") == 0 || strcmp(first, "version") == 0) {
		buffer_printf(&text, "sonde %s\n", SONDE_VERSION);
		return print(&text);
	}
	if (strcmp(first, "complete") == 0 && argc > 2) {
		complete(commands, argv + 3, strtoul(argv[2], NULL, 10), &text);
		return print(&text);
	}
	if (dtrace_flags_begin_with(first))
		return dtrace_main(argc, argv);
	const struct command *command = find_command(first);
	return command ? run(command, argv + 2) : refuse_unknown(first);
}
