#include "ui/client/say.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/command.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

static const char erase_line[] = "\r\033[K";
static bool progress_shown;

/* One write, so that a launched command's output cannot land inside the message. */
static void emit(const char *format, va_list args, const char *ending)
{
	struct buffer raw = {0}, out = {0};

	buffer_vprintf(&raw, format, args);
	buffer_printf(&out, "%ssonde: ", progress_shown ? erase_line : "");
	char *text = buffer_take(&raw);
	for (char *rest = text; rest;) {
		text_add_safe(&out, strsep(&rest, "\n"));
		/* Later lines are indented, so that quoted text cannot pass for a message of
		 * sonde's. */
		buffer_printf(&out, "%s", rest ? "\n  " : ending);
	}
	file_write_all(STDERR_FILENO, out.data, out.size);
	progress_shown = false;
	free(text);
	buffer_free(&out);
}

void say(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	emit(format, args, "\n");
	va_end(args);
}

int say_failure(const struct error *err)
{
	say("%s", err->message);
	return EXIT_FAILURE;
}

int say_output_failure(const struct error *err)
{
	return err->code == EPIPE ? EXIT_FAILURE : say_failure(err);
}

int say_usage(const struct command *command, const char *format, ...)
{
	struct buffer hint = {0};
	va_list args;

	if (command)
		buffer_printf(&hint, "\nusage: sonde %s %s\nTry 'sonde %s --help'.\n",
		              command->name, command->usage, command->name);
	else
		buffer_printf(&hint, "\nTry 'sonde --help'.\n");
	va_start(args, format);
	emit(format, args, hint.data);
	va_end(args);
	buffer_free(&hint);
	return EXIT_USAGE;
}

void say_progress(const char *format, ...)
{
	const char *terminal = getenv("TERM");
	va_list args;

	if (!isatty(STDERR_FILENO) || !terminal || strcmp(terminal, "dumb") == 0)
		return;
	va_start(args, format);
	emit(format, args, "");
	va_end(args);
	progress_shown = true;
}

void say_progress_done(void)
{
	if (progress_shown)
		file_write_all(STDERR_FILENO, erase_line, strlen(erase_line));
	progress_shown = false;
}
