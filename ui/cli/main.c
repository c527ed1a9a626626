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
#include "ui/cli/command_line.h"
#include "ui/cli/complete.h"
#include "ui/cli/dtrace.h"
#include "ui/cli/dtrace_engine.h"
#include "ui/cli/dtrace_flags.h"
#include "ui/cli/help.h"
#include "ui/cli/other_dtrace.h"
#include "ui/client/say.h"

/* Writes the text to standard output and frees it. Returns the exit status. */
static int print(struct buffer *text)
{
	bool ok = file_write_all(STDOUT_FILENO, text->data, text->size);

	if (!ok)
		say("cannot write to standard output: %s", strerror(errno));
	buffer_free(text);
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int refuse_unknown(const char *word)
{
	struct near_search search = {.wanted = word + strspn(word, "-")};
	const char *what = word[0] == '-' ? "option" : "command";

	for (const struct command *const *command = commands(); *command; command++)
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
	const struct command *command = topic ? command_find(topic) : NULL;
	struct buffer text = {0};

	if (command)
		help_command(command, &text);
	else if (topic && dtrace_flags_begin_with(topic))
		help_d_mode(&text);
	else if (topic)
		return refuse_unknown(topic);
	else
		help_overview(&text);
	return print(&text);
}

static int run(const struct command *command, char **argv)
{
	struct options options;
	struct error err;
	int status;

	if (!command_line_read(command, argv, &options, &err)) {
		status = say_usage(command, "%s", err.message);
	} else if (options.help) {
		struct buffer text = {0};

		help_command(command, &text);
		status = print(&text);
	} else {
		if (options.ascii)
			text_set_ascii(true);
		status = command_run(&options);
	}
	command_line_free(&options);
	return status;
}

/* If a standard stream is closed, one of our own descriptors could get its number. This fills the
 * number with a descriptor that fails every read and write, and is closed on exec, so a launched
 * command still finds the stream closed. */
static void reserve_standard_streams(void)
{
	int fd;

	do
		fd = open("/", O_PATH | O_CLOEXEC);
	while (fd >= 0 && fd <= STDERR_FILENO);
	if (fd >= 0)
		close(fd);
}

/* The user can interrupt the command at any time, so it waits for a download however long that
 * takes. */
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
	if (argc > 0 && dtrace_is_its_name(argv[0])) {
		other_dtrace_run_for_build(argv);
		return dtrace_main(argc, argv);
	}
	if (argc < 2) {
		help_overview(&text);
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
		complete(argv + 3, strtoul(argv[2], NULL, 10), &text);
		return print(&text);
	}
	if (dtrace_flags_begin_with(first))
		return dtrace_main(argc, argv);
	const struct command *command = command_find(first);
	const struct command *variant =
	        command == &start_command ? start_command_for(argv + 2) : NULL;

	if (variant)
		return run(variant, argv + 2);
	return command ? run(command, argv + 1) : refuse_unknown(first);
}
